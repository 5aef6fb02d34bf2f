import cv2
import numpy as np
import pytest
from support import REPOSITORY

import supermarket
from supermarket.datasets.demo.scene import draw_scene
from supermarket.monitor.drift import Baseline, DriftWatch
from supermarket.monitor.signals import ModelSignals, PictureSignals, Signals, measure_picture
from supermarket.monitor.tasks import WatchedDetector
from supermarket.runtime import Detections
from supermarket.runtime.processing.letterbox import Letterbox

LETTERBOX = Letterbox.fit((640, 480), 320, 32)
BUNDLE = REPOSITORY / "tests/fixtures/released/0.4.0/detector_onnxruntime"
SHARES = np.array([8, 4, 2, 1, 1]) / 16


@pytest.fixture(scope="module")
def shelves():
    return [LETTERBOX.apply(draw_scene(np.random.default_rng(seed)).image) for seed in range(12)]


def frames(shelves, count, seed=0, picture=lambda image: image, shares=SHARES, boxes=60, score=0.85):
    """Drawn shelves under changing light, with made-up detections."""
    random = np.random.default_rng(seed)
    detector = WatchedDetector(supermarket.load(BUNDLE, conf=0.3))
    for _ in range(count):
        image = picture(cv2.convertScaleAbs(shelves[random.integers(len(shelves))], alpha=random.uniform(0.9, 1.1)))
        scores = random.normal(score + random.normal(0, 0.02), 0.05, random.poisson(boxes))
        found = Detections(np.zeros((len(scores), 4)), scores, random.choice(5, len(scores), p=shares), tuple("abcde"))
        yield Signals(measure_picture(image, LETTERBOX), detector.measure(found))


def anomalies_after(watch, signals):
    seen = set()
    for frame in signals:
        watch.add(frame)
        seen |= watch.anomalies
    return seen


def test_two_thousand_usual_frames_and_a_short_fault_raise_nothing(shelves):
    watch = DriftWatch(40, Baseline())
    assert not anomalies_after(watch, frames(shelves, 2000))
    assert not anomalies_after(watch, [*frames(shelves, 8, picture=lambda image: image // 8), *frames(shelves, 100, 1)])
    assert len(watch.baseline.results) == 300


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("blurred", {"picture": lambda image: cv2.GaussianBlur(image, None, 1.5)}),
        ("dark", {"picture": lambda image: image // 3, "score": 0.4}),
        ("blocked", {"picture": lambda image: image // 10 + 120, "boxes": 0}),
        ("frozen", {"picture": lambda image: np.indices(image.shape).sum(axis=0).astype(np.uint8)}),
        ("confidence", {"score": 0.75}),
        ("class_mix", {"shares": SHARES[::-1]}),
        ("few_products", {"boxes": 20}),
    ],
)
def test_a_fault_is_named_within_fifty_frames_and_ends(shelves, kind, change):
    watch = DriftWatch(40, Baseline())
    assert not anomalies_after(watch, frames(shelves, 150))
    assert anomalies_after(watch, frames(shelves, 50, 1, **change)) == {kind}
    assert anomalies_after(watch, frames(shelves, 200, 2, **change)) == {kind}, "a fault must not become usual"
    anomalies_after(watch, frames(shelves, 150, 3))
    assert not watch.anomalies


def test_a_camera_that_is_dark_from_the_start_is_not_taken_as_usual():
    watch = DriftWatch(40, Baseline())
    dark = [Signals(PictureSignals(5 + index / 99, 0.3, 1), ModelSignals(0.25, np.zeros(2))) for index in range(50)]
    assert anomalies_after(watch, dark) == {"dark"}
    assert not watch.baseline.pictures
