"""Panoramas and photos of tiny products are tiled by default, and ordinary photos are not."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_lines

import supermarket
from supermarket.formats.images.reading import read_image, write_image
from supermarket.runtime import DetectionPredictor, Detections, SegmentationPredictor
from supermarket.runtime.predictors.shared_pass import map_under
from supermarket.runtime.processing.nms import pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter, Candidates
from supermarket.runtime.processing.views import MAX_TILES, Tiling

LAYOUTS = [(1, 8), (8, 1), (2, 4), (4, 2), (3, 3)]


def shelf(width, height, rows=1, columns=1):
    """Copies of a photo of white packs on black, and the packs' boxes."""
    photo = np.zeros((height * rows, width * columns, 3), np.uint8)
    corners = [(x, y) for y in range(10, len(photo), 80) for x in range(10, photo.shape[1], 80)]
    for x, y in corners:
        photo[y : y + 60, x : x + 60] = 255
    return photo, np.array([(x, y, x + 60, y + 60) for x, y in corners])


def short_sighted(passes, **settings):
    """A detector that is sure of packs from 24 of its pixels up, and sees those under 8 not at all."""

    def network(pixels, box_filter):
        passes.extend(pixels)
        for image in pixels:
            x, y, width, height = cv2.connectedComponentsWithStats((image[..., 0] > 160).view(np.uint8))[2][1:, :4].T
            scores = np.interp(np.maximum(width, height), (7, 8, 23, 24), (0, 0.2, 0.4, 0.9))
            boxes = np.column_stack([x, y, x + width, y + height]).astype(float)
            yield Candidates(boxes[scores >= box_filter.conf], scores[scores >= box_filter.conf, None])

    return DetectionPredictor(
        network=network, class_names=("pack",), img_size=320, stride=32, box_filter=BoxFilter(0.5), **settings
    )


@pytest.mark.parametrize("input_wh", [None, (320, 320), (320, 256)])
@pytest.mark.parametrize("size_wh", [(640, 480), (400, 720)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_copies_of_a_photo_give_each_product_once(layout, size_wh, input_wh):
    photo, truth = shelf(*size_wh, *layout)
    found = short_sighted([], input_wh=input_wh)(photo)
    assert len(found) == len(truth)
    assert pairwise_iou(truth, found.boxes).max(axis=1).min() > 0.75


def test_products_too_small_for_even_a_faint_box_are_found():
    photo, truth = shelf(640, 480, 5, 5)
    assert len(short_sighted([]).with_settings(conf=0.1, tile=0)(photo)) == 0
    assert len(short_sighted([])(photo)) == len(truth)


def test_a_detector_whose_faint_boxes_mean_nothing_tiles_only_panoramas():
    passes = []
    detector = short_sighted(passes, faint_boxes_mean_tiny_products=False)
    assert len(detector(shelf(640, 480, 3, 3)[0])) == 0 and len(passes) == 1
    panorama, truth = shelf(640, 480, 1, 8)
    assert len(detector(panorama)) == len(truth)


def test_ordinary_photos_take_one_pass():
    stocked = cv2.resize(shelf(640, 480)[0], (4000, 3000))
    bare, passes = np.full_like(stocked, 90), []
    bare[::500] = 20
    assert [len(found) for found in short_sighted(passes).map([stocked, bare])] == [48, 0]
    assert len(passes) == 2


def test_tiles_that_break_sure_products_into_parts_are_not_used():
    def network(pixels, box_filter):
        """From afar it is sure of the two upper packs and doubts the lower; close up it is sure of every speck."""
        for image in pixels:
            boxes = np.array([[x, y, x + 24, y + 24] for x in (2, 34) for y in (2, 34)], float)
            scores = np.array([0.9, 0.2, 0.9, 0.2])
            if np.ptp(image[..., 0]) < 200:
                boxes = np.array([[x, y, x + 6, y + 6] for x in range(2, 60, 10) for y in range(2, 60, 10)], float)
                scores = np.full(len(boxes), 0.9)
            yield Candidates(boxes[scores >= box_filter.conf], scores[scores >= box_filter.conf, None])

    ramp = np.tile(np.arange(256, dtype=np.uint8)[None, :, None], (256, 1, 3))
    detector = DetectionPredictor(
        network=network, class_names=("pack",), img_size=64, stride=32, box_filter=BoxFilter(0.5)
    )
    assert len(detector.with_settings(tile=128)(ramp)) > 100
    assert detector(ramp).boxes.tolist() == [[8, 8, 104, 104], [136, 8, 232, 104]]


def test_one_pass_serves_several_protocols_also_in_tiles():
    photos, box_filters = (
        [shelf(640, 480)[0], shelf(640, 480, 1, 8)[0]],
        [BoxFilter(0.001, per_class=True), BoxFilter(0.5)],
    )
    shared, apart = [], []
    found = list(map_under(short_sighted(shared), box_filters, photos))
    for index, box_filter in enumerate(box_filters):
        expected = replace(short_sighted(apart), box_filter=box_filter).map(photos)
        assert [both[index].to_dict() for both in found] == [boxes.to_dict() for boxes in expected]
    assert len(found[1][1]) == 8 * 48 and len(shared) < 0.75 * len(apart)


def test_a_long_photo_that_is_seen_well_as_a_whole_keeps_its_boxes():
    row = cv2.resize(shelf(640, 80)[0], (2560, 320))
    assert np.array_equal(short_sighted([])(row).boxes, short_sighted([], tile=0)(row).boxes)


@pytest.mark.parametrize("layout", [(1, 1), (1, 8), (3, 3)])
def test_the_tiles_do_not_depend_on_the_protocol(layout):
    photo, passes = shelf(640, 480, *layout)[0], []
    predictor = short_sighted(passes)
    expected = predictor(photo)
    scored = replace(predictor, box_filter=BoxFilter.for_scoring(1000))(photo)
    assert np.array_equal(scored.select(scored.scores >= 0.5).boxes, expected.boxes)
    assert len(predictor.with_settings(conf=0.95)(photo)) == 0


@given(
    st.tuples(st.integers(1, 60_000), st.integers(1, 60_000)), st.tuples(st.integers(32, 1280), st.integers(32, 1280))
)
def test_automatic_tiles_stay_within_the_limit_and_fit_the_input(size_wh, input_wh):
    tiling = Tiling(size_wh, input_wh)
    assert tiling.windows(tiling.whole) == [(0, 0, *size_wh)]
    windows = np.array(tiling.windows(tiling.smallest))
    assert len(windows) <= MAX_TILES and tuple(windows[-1, 2:]) == size_wh
    assert (np.floor((windows[0, 2:] - 1) * tiling.zoom(tiling.smallest)) <= input_wh).all()


@pytest.mark.parametrize("layout", [(1, 8), (8, 1)])
def test_a_segmentor_follows_a_panoramas_shape(layout):
    def network(pixels):
        """It marks white at an eighth of its input's size."""
        white = np.stack([cv2.resize(image[..., 0], None, fx=1 / 8, fy=1 / 8, interpolation=3) for image in pixels])
        return np.stack([np.zeros(white.shape), white / 25 - 5], axis=1).astype(np.float32)

    photo = shelf(640, 480, *layout)[0]
    predictor = SegmentationPredictor(network=network, class_names=("shelf", "pack"), img_size=320, stride=32)
    marked = predictor(photo)
    assert (marked.mask == (photo[..., 0] > 0)).mean() > 0.85 and 0.5 < marked.confidence <= 1
    assert (predictor.with_settings(tile=0)(photo).mask == (photo[..., 0] > 0)).mean() < 0.7


def test_a_panorama_is_drawn_large_enough_to_see():
    photo, boxes = shelf(640, 480, 1, 12)
    found = Detections(boxes.astype(np.float32), np.ones(len(boxes)), np.zeros(len(boxes), int), ("pack",))
    picture = found.drawn_on(photo, with_legend=False)
    assert picture.shape == photo.shape and (picture[30:68, 12:68] == 255).all()


@pytest.fixture
def panorama(blocks, tmp_path):
    """Eight copies of a photo of four blocks."""
    write_image(path := tmp_path / "wide.png", np.tile(read_image(blocks.parent / "images/val/0.png"), (1, 8, 1)))
    return path


def test_the_commands_tile_a_panorama_unless_told_not_to(cli, trained, panorama, tmp_path):
    model = trained / "best.pth"
    assert cli("predict", model, panorama, "--out", "tiled")[0] == 0
    assert cli("predict", model, panorama, "--out", "whole", "--tile", 0)[0] == 0
    assert cli("audit", model, panorama, "--out", "audit")[0] == 0
    tiled, whole = (len(read_lines(tmp_path / name / "predictions.jsonl")[0]["boxes"]) for name in ("tiled", "whole"))
    assert tiled == pytest.approx(32, rel=0.1) and whole < 16
    (audited,) = json.loads((tmp_path / "audit/audit.json").read_bytes())["photos"]
    assert sum(share["units"] for share in audited["products"].values()) == tiled


@pytest.mark.parametrize("options", [{}, {"shape": "square"}, {"nms.in_graph": True}])
def test_a_bundle_tiles_a_panorama(bundle_of, panorama, options):
    predictor = supermarket.load(bundle_of("detector", "onnxruntime", **options))
    by_path, by_array = predictor.map([panorama, read_image(panorama)])
    assert len(by_path) == pytest.approx(32, rel=0.1) and np.array_equal(by_path.boxes, by_array.boxes)
