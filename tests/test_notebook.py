"""Predictors and their results, as people use them in a notebook."""

import gc
import io
import pickle
import tracemalloc
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from PIL import Image
from support import read_lines, write_photo

from supermarket.cli import predict as predict_command
from supermarket.errors import UserError
from supermarket.runtime import DetectionPredictor, Detections, Prediction, Predictor, SegmentationPredictor
from supermarket.runtime.predictors import photos as photos_module
from supermarket.runtime.predictors.base import ThreadedNetwork
from supermarket.runtime.processing.selection import BoxFilter, Candidates

RED, BLUE = (255, 0, 0), (0, 0, 255)


def box_the_red(pixels, box_filter):
    rectangles = [cv2.boundingRect((image[..., 0] > 200).astype(np.uint8)) for image in pixels]
    return [Candidates(np.array([[x, y, x + w, y + h]], float), np.ones((1, 1))) for x, y, w, h in rectangles]


@pytest.fixture(params=[None, ThreadedNetwork(2, box_the_red)], ids=["batched", "side by side"])
def detector(request):
    settings = {"class_names": ("red",), "img_size": 640, "stride": 32, "threaded": request.param}
    return DetectionPredictor(network=box_the_red, box_filter=BoxFilter(), **settings)


def rgb_photo(left=100):
    """A red block on blue, of 640x480 pixels."""
    pixels = np.full((480, 640, 3), BLUE, np.uint8)
    pixels[160:320, left : left + 160] = RED
    return pixels


def bgr_photo(left=100):
    return rgb_photo(left)[..., ::-1].copy()


def assert_shows_the_photo(picture, left=100):
    assert picture.getpixel((630, 10)) == pytest.approx(BLUE, abs=8)
    assert picture.getpixel((left + 80, 260)) == pytest.approx(RED, abs=8)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_every_form_of_a_photo_gives_one_result_and_one_picture(detector, tmp_path, suffix, orientation):
    path = write_photo(tmp_path / f"a{suffix}", orientation=orientation, pixels=np.rot90(rgb_photo(), orientation // 6))
    expected = detector(path)
    assert expected.boxes[0] == pytest.approx([100, 160, 260, 320], abs=1)
    assert_shows_the_photo(expected.plot())
    encoded = path.read_bytes()
    with Image.open(path) as opened:
        for photo in [str(path), encoded, bytearray(encoded), opened, cv2.imread(str(path))]:
            (alone,) = detector.map(photo)
            for found in (detector(photo), alone, *detector.map([photo, photo])):
                assert found.to_dict() == expected.to_dict()
                assert found.plot().tobytes() == expected.plot().tobytes()
                assert found.path == (path if isinstance(photo, str) else None)


def test_map_takes_a_folder_as_the_command_does(detector, cli, monkeypatch, tmp_path):
    for number, name in enumerate(["b.png", "a.PNG", "sub/c.png", ".hidden.png", "@eaDir/thumbnail.png"]):
        write_photo(tmp_path / "shop [1]" / name, pixels=rgb_photo(20 * number))
    (tmp_path / "shop [1]/a.txt").touch()
    monkeypatch.setattr(predict_command, "open_model", lambda *_, **__: (detector, None))
    assert cli("predict", "model", "shop [1]", "--out", "shop [1]/out")[0] == 0
    lines = read_lines(tmp_path / "shop [1]/out/predictions.jsonl")
    assert [line["boxes"][0][0] for line in lines] == [20, 0, 40]
    for folder in ("shop [1]", tmp_path / "shop [1]"):
        assert [{"image": str(found.path), **found.to_dict()} for found in detector.map(folder)] == lines


def test_what_is_no_photo_is_named(detector, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.mp4").touch()
    for photos, cause in [
        (tmp_path / "nowhere", "nowhere is not a file or folder"),
        (tmp_path / "clips", "no videos, cameras or streams"),
        ([tmp_path], r"it is a folder.*map\(folder\)"),
        (b"no photo", "bytes: it is truncated, damaged or not an image"),
        (None, "Expected a path"),
    ]:
        with pytest.raises(UserError, match=cause):
            list(detector.map(photos))


def test_attempts_go_on_past_a_cut_photo(detector, tmp_path):
    paths = [write_photo(tmp_path / name, pixels=rgb_photo()) for name in ("a.jpg", "b.jpg", "c.jpg")]
    paths[1].write_bytes(paths[1].read_bytes()[:2000])
    for photos in (str(tmp_path), (Image.open(path) for path in paths)):
        first, error, last = detector.attempts(photos)
        assert len(first) == len(last) == 1 and "b.jpg" in str(error)


def test_results_show_inline_and_save_in_the_right_colours(detector, tmp_path):
    found = detector(bgr_photo())
    found.select(found.scores > 0.5).plot().save(tmp_path / "saved.png")
    for encoded in (found._repr_jpeg_(), found.plot()._repr_png_(), (tmp_path / "saved.png").read_bytes()):
        picture = Image.open(io.BytesIO(encoded))
        assert_shows_the_photo(picture)
        assert picture.getpixel((180, 320))[1] > 150  # The box's green edge.


def test_a_mask_is_plotted_on_its_photo():
    def mark_the_red(pixels):
        return pixels.transpose(0, 3, 1, 2)[:, [2, 0]].astype(np.float32)

    segmentor = SegmentationPredictor(network=mark_the_red, class_names=("background", "goods"), img_size=64, stride=8)
    picture = segmentor(Image.fromarray(rgb_photo())).plot()
    assert picture.getpixel((630, 10)) == BLUE
    goods_green = np.array([60, 200, 90])
    assert picture.getpixel((180, 260)) == pytest.approx(0.6 * np.array(RED) + 0.4 * goods_green, abs=1)


def test_a_photo_that_has_changed_is_never_drawn_on(detector, tmp_path):
    array, path = bgr_photo(), write_photo(tmp_path / "a.png", pixels=rgb_photo())
    results = [detector(array), detector(path)]
    array[:] = bgr_photo(left=110)
    write_photo(path, pixels=rgb_photo(left=110))
    for found in results:
        with pytest.raises(UserError, match="has changed since it was predicted"):
            found.plot()
        assert found._repr_jpeg_() is None
        assert_shows_the_photo(found.plot(bgr_photo()))
        with pytest.raises(UserError, match="640x480 photo, not a 640x100 one"):
            found.plot(array[:100])


def test_a_generator_may_reuse_its_buffer_or_close_its_images(detector, tmp_path):
    lefts = range(0, 400, 40)

    def one_buffer():
        buffer = bgr_photo()
        for left in lefts:
            buffer[:] = bgr_photo(left)
            yield buffer

    def closed_images():
        for left in lefts:
            with Image.open(write_photo(tmp_path / "a.png", pixels=rgb_photo(left))) as image:
                yield image

    for photos in (one_buffer(), closed_images()):
        for left, found in zip(lefts, list(detector.map(photos)), strict=True):
            assert found.boxes[0, 0] == left
            assert_shows_the_photo(found.plot(), left)


def bytes_kept_by(make_results):
    tracemalloc.start()
    try:
        results = list(make_results())
        gc.collect()
        return tracemalloc.get_traced_memory()[0], results
    finally:
        tracemalloc.stop()


def test_a_folders_results_keep_no_pixels(detector, tmp_path):
    for number in range(20):
        write_photo(tmp_path / f"{number}.jpg", pixels=rgb_photo())
    kept, results = bytes_kept_by(lambda: detector.map(tmp_path))
    assert len(results) == 20 and kept < rgb_photo().nbytes
    assert_shows_the_photo(pickle.loads(pickle.dumps(results[0])).plot())


def test_results_keep_only_the_newest_arrays_alive(detector, monkeypatch):
    held = bgr_photo()
    monkeypatch.setattr(photos_module, "MAX_KEPT_BYTES", 3 * held.nbytes)
    oldest = detector(held)
    kept, results = bytes_kept_by(lambda: (detector(bgr_photo()) for _ in range(20)))
    assert kept < 4 * held.nbytes
    assert_shows_the_photo(results[-1].plot())
    assert_shows_the_photo(oldest.plot())
    with pytest.raises(UserError, match="no longer in memory"):
        results[0].plot()
    assert len(pickle.dumps(results[-1])) < 2000


def test_a_result_made_by_hand_needs_its_photo():
    found = Detections(np.array([[100, 160, 260, 320]], np.float32), np.ones(1), np.zeros(1, int), ("red",))
    assert found.path is None and found._repr_jpeg_() is None
    assert_shows_the_photo(found.plot(bgr_photo()))
    with pytest.raises(UserError, match=r"plot\(photo\)"):
        found.plot()


@dataclass(frozen=True)
class Redness(Prediction):
    share: float

    def to_dict(self):
        return {"redness": self.share}

    def drawn_on(self, image, with_legend=True):
        return image.copy()


class RednessPredictor(Predictor[Redness]):
    def infer(self, pixels):
        return (pixels[..., 0] > 127).mean(axis=(1, 2))

    def merge(self, size_wh, outputs):
        return Redness(float(np.mean([share for _, share in outputs])))


def test_a_task_from_outside_needs_only_four_methods(cli, monkeypatch, tmp_path):
    predictor = RednessPredictor(network=None, class_names=(), img_size=160, stride=8)
    path = write_photo(tmp_path / "a.png", pixels=rgb_photo())
    monkeypatch.setattr(predict_command, "open_model", lambda *_, **__: (predictor, None))
    code, output, error = cli("predict", "model", path, "--out", "out")
    assert code == 0 and "Predicted 1 photos or frames" in output + error
    assert read_lines(tmp_path / "out/predictions.jsonl") == [{"image": str(path), "redness": pytest.approx(1 / 12)}]
    assert_shows_the_photo(Image.open(tmp_path / "out/pictures/a.jpg"))
    assert_shows_the_photo(predictor(path).plot())
    assert "--save-txt is for a detector's boxes" in cli("predict", "model", path, "--out", "out", "--save-txt")[2]
    with pytest.raises(UserError, match="this model is not a detector"):
        predictor.with_settings(conf=0.5)
