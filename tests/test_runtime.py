import cv2
import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import write_photo

from supermarket.errors import UserError
from supermarket.formats.images.reading import read_image
from supermarket.runtime import DetectionPredictor
from supermarket.runtime.decoders.yolov5 import YOLOv5Decoder
from supermarket.runtime.processing.letterbox import Letterbox, resize, stack_rgb
from supermarket.runtime.processing.nms import nms, pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter, Candidates, select

UNCHANGED = Letterbox((4000, 4000), (4000, 4000), (4000, 4000))


def grid_of_boxes(count):
    corners = np.stack(np.divmod(np.arange(count), 100), axis=1) * 30.0
    return np.hstack([corners, corners + 25])


@given(st.integers(0, 2**16), st.integers(0, 400), st.floats(0.1, 0.9), st.integers(1, 300), st.booleans())
def test_nms_and_iou_equal_torchvisions(seed, count, iou, limit, grouped):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 60, (count, 2))
    boxes, groups = np.hstack([corners, corners + random.uniform(5, 50, (count, 2))]), random.integers(3, size=count)
    tensor = torch.tensor(boxes)
    expected = torchvision.ops.batched_nms(tensor, -torch.arange(count).double(), torch.tensor(groups * grouped), iou)
    assert nms(boxes, iou, limit, groups if grouped else None).tolist() == expected[:limit].tolist()
    np.testing.assert_allclose(pairwise_iou(boxes, boxes), torchvision.ops.box_iou(tensor, tensor))


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(32, 1300), st.sampled_from([32, 64]))
def test_letterbox_pads_least_and_leads_back_to_the_corners(width, height, img_size, stride):
    letterbox = Letterbox.fit((width, height), img_size, stride)
    assert max(letterbox.scaled_wh) == img_size
    for scaled, padded in zip(letterbox.scaled_wh, letterbox.padded_wh, strict=True):
        assert padded % stride == 0 and 0 <= padded - scaled < stride
    middle = np.add(letterbox.offset_xy * 2, np.multiply(letterbox.scaled_wh * 2, (0.25, 0.25, 1, 1)))
    assert letterbox.boxes_to_original(middle[None])[0] == pytest.approx([width / 4, height / 4, width, height])


def test_shrinking_averages_fine_print():
    stripes = np.tile(np.array([0, 255, 0, 0], np.uint8).repeat(3), (1200, 400)).reshape(1200, 1600, 3)
    assert np.abs(resize(stripes, (150, 112)).astype(int) - 64).max() <= 2


@pytest.mark.parametrize(
    "other", [np.ones((4, 8, 3), np.uint8), np.ones((8, 4, 3), np.float32), np.ones((8, 4), np.uint8)]
)
def test_a_batch_takes_only_images_that_fit_it(other):
    image = np.arange(96, dtype=np.uint8).reshape(8, 4, 3)
    assert np.array_equal(stack_rgb([image, image]), [image[..., ::-1]] * 2)
    with pytest.raises(UserError, match=r"must all be uint8 of shape \(8, 4, 3\)"):
        stack_rgb([image, other])


def test_decoding_by_hand():
    anchors = np.array([[[10, 20], [30, 40]], [[50, 60], [70, 80]]], float)
    # A 64x32 input has 8x4x2 rows at stride 8. Row 64 + 13 is at stride 16: cell row 1, column 2, anchor 1.
    logits = np.array([[0, np.log(3), 0, np.log(3), 0, np.log(4), -1000]], np.float32)
    boxes, scores = YOLOv5Decoder(anchors, (8, 16)).decode_rows(logits, np.array([77]), (64, 32))
    assert boxes[0] == pytest.approx([40 - 35, 32 - 90, 40 + 35, 32 + 90])
    assert scores[0] == pytest.approx([0.4, 0])


def test_look_alikes_get_one_box_when_counted_and_each_class_when_scored():
    candidates = Candidates(np.array([[0, 0, 50, 50], [1, 1, 50, 50.0]]), np.array([[0.8, 0.5], [0.1, 0.7]]))
    counted = select(candidates, UNCHANGED, BoxFilter(), ("cola", "cola_zero"))
    scored = select(candidates, UNCHANGED, BoxFilter.for_scoring(1), ("cola", "cola_zero"))
    assert (counted.labels, counted.scores.tolist()) == (["cola"], [0.8])
    assert (scored.labels, scored.scores.tolist()) == (["cola", "cola_zero"], [0.8, 0.7])


@pytest.mark.parametrize(
    ("count", "box_filter", "kept", "capped"),
    [
        (0, BoxFilter(), 0, False),
        (1000, BoxFilter(), 1000, False),
        (1000, BoxFilter.for_scoring(1000), 1000, False),
        (1000, BoxFilter(max_boxes=1000), 1000, False),
        (1000, BoxFilter(max_boxes=999), 999, True),
    ],
)
def test_a_crowded_shelf_is_returned_whole_and_a_cap_is_reported(count, box_filter, kept, capped):
    scores = np.linspace(0.3, 0.9, count)
    found = select(Candidates(grid_of_boxes(count), scores[:, None]), UNCHANGED, box_filter, ("pack",))
    assert (len(found), found.capped) == (kept, capped)
    assert found.scores.tolist() == scores[::-1][:kept].tolist()


def test_nms_does_not_look_at_the_clock(monkeypatch):
    ticks = iter(range(0, 10**9, 1000))
    for clock in ("time", "monotonic", "perf_counter"):
        monkeypatch.setattr(f"time.{clock}", lambda: next(ticks))
    assert len(nms(grid_of_boxes(3000), 0.5, 5000)) == 3000


def red_finder(calls):
    """A network that boxes the red pixels of each image."""

    def network(pixels, box_filter):
        calls.append(pixels)
        rectangles = [cv2.boundingRect((image[..., 0] > 200).astype(np.uint8)) for image in pixels]
        return [Candidates(np.array([[x, y, x + w, y + h]], float), np.ones((1, 1))) for x, y, w, h in rectangles]

    return DetectionPredictor(network=network, class_names=("red",), img_size=320, stride=32, box_filter=BoxFilter())


@pytest.mark.parametrize("shape", [(667, 1001), (1920, 1080), (200, 150)])
def test_boxes_come_back_in_the_originals_pixels(shape):
    image = np.zeros((*shape, 3), np.uint8)
    image[60:180, 30:120, 2] = 255
    assert red_finder([])(image).boxes[0] == pytest.approx([30, 60, 120, 180], abs=max(shape) / 320)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpegs_boxes_fit_the_upright_original(tmp_path, orientation):
    upright = np.zeros((3027, 4035, 3), np.uint8)
    upright[600:2800, 3000:3900, 0] = 255
    path = write_photo(tmp_path / "a.jpg", orientation=orientation, pixels=np.rot90(upright, orientation // 6))
    assert red_finder([])(path).boxes[0] == pytest.approx([3000, 600, 3900, 2800], abs=2 * 4035 / 320)


@pytest.mark.parametrize("size_wh", [(1080, 1920), (3000, 2200)])
def test_a_path_and_its_array_give_the_network_the_same_pixels(tmp_path, size_wh):
    path, calls = write_photo(tmp_path / "a.jpg", size_wh), []
    predictor = red_finder(calls).with_settings(tile=0)
    predictor(path), predictor(read_image(path))
    assert np.array_equal(*calls)


def test_unreadable_photos_keep_their_places_among_the_results(tmp_path):
    photos = [tmp_path / name for name in ("no.png", "a.png", "none.png", "nil.png", "b.png", "gone.png")]
    for left, path in ((30, photos[1]), (90, photos[4])):
        pixels = np.zeros((200, 320, 3), np.uint8)
        pixels[60:180, left:120, 0] = 255
        write_photo(path, pixels=pixels)
    results = list(red_finder([]).attempts(photos))
    assert [results[index].boxes[0, 0] for index in (1, 4)] == [30, 90] and len(results) == 6
    assert all(photos[index].name in str(results[index]) for index in (0, 2, 3, 5))


def test_tta_is_one_plain_and_one_mirrored_pass():
    image, calls = np.zeros((200, 320, 3), np.uint8), []
    image[60:180, 30:120, 2] = 255
    predictor = red_finder(calls)
    predictor.tta = True
    assert predictor(image).boxes.tolist() == [[30, 60, 120, 180]]
    plain, mirrored = np.concatenate(calls)
    assert np.array_equal(plain[:, ::-1], mirrored)


@pytest.mark.parametrize(
    "image", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_other_arrays_are_refused(image):
    with pytest.raises(UserError, match="uint8 BGR array"):
        red_finder([])(image)
