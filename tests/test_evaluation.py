from pathlib import Path

import numpy as np
import pytest
from support import coco_reference, coco_truth, write_photo, xywh

from supermarket.evaluation.detection import DetectionReport
from supermarket.evaluation.detection_plots import plot_report
from supermarket.formats.records import Record
from supermarket.runtime import Detections
from supermarket.runtime.outputs.drawing import annotated, class_colour, draw_boxes


def record(boxes, labels, crowd=None, image=Path("a.jpg")):
    crowd = np.zeros(len(labels), bool) if crowd is None else np.array(crowd, bool)
    return Record(image, (2000, 2000), np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, int), crowd)


def found(boxes, scores, labels):
    order = np.argsort(scores)[::-1]
    return Detections(np.array(boxes, np.float32).reshape(-1, 4), np.array(scores), np.array(labels, int), ()).select(
        order
    )


def squares(*positions):
    return [[position * 20, 0, position * 20 + 10, 10] for position in positions]


@pytest.mark.parametrize(("seed", "objects"), [(0, 0), (1, 5), (2, 40), (3, 250)])
def test_average_precision_equals_pycocotools(seed, objects):
    random = np.random.default_rng(seed)
    records, detections = [], []
    for count in (objects, 7, 3):
        corners = random.uniform(0, 1500, (count, 2))
        boxes, labels = (
            np.hstack([corners, corners + random.uniform(40, 99, (count, 2))]),
            random.integers(2, size=count),
        )
        records.append(record(boxes, labels, random.random(count) < 0.1))
        guesses = np.tile(boxes, (2, 1)) + random.normal(0, 4, (2 * count, 4))
        detections.append(found(guesses, random.random(2 * count), [*labels, *random.integers(3, size=count)]))
    results = [
        {"image_id": image, "category_id": int(label), "bbox": xywh(box), "score": score}
        for image, photo in enumerate(detections)
        for box, score, label in zip(photo.boxes, photo.scores, photo.class_ids, strict=True)
    ]
    expected = coco_reference(coco_truth(records, 3), results, max_boxes=1000)
    report = DetectionReport.of(records, detections, "abc")
    np.testing.assert_allclose(report.precision, expected, atol=1e-6)
    assert report.to_dict()["mAP"] == pytest.approx(np.nanmean(expected))
    assert report.to_dict()["mAP50"] == pytest.approx(np.nanmean(expected[0]))
    assert "c" not in report.to_dict()["per_class"]


def test_all_of_a_thousand_products_count():
    boxes, labels = squares(*range(1000)), [0] * 1000
    metrics = DetectionReport.of(
        [record(boxes, labels)], [found(boxes, np.linspace(0.5, 1, 1000), labels)], "a"
    ).to_dict()
    assert [metrics[name] for name in ("mAP", "precision", "recall")] == pytest.approx([1, 1, 1])


def test_nothing_found_scores_zero():
    metrics = DetectionReport.of([record(squares(0), [0])], [found([], [], [])], "a").to_dict()
    assert [metrics[name] for name in ("mAP", "precision", "recall", "F1", "conf")] == [0, 0, 0, 0, 0.25]


def test_counting_by_hand():
    # Right, a second class on the same object, wrong class, right, and two on empty shelf. Object 3 is missed.
    detections = found(squares(0, 0, 1, 2, 8, 9), [0.9, 0.85, 0.8, 0.6, 0.4, 0.1], [0, 1, 1, 1, 0, 0])
    report = DetectionReport.of([record(squares(0, 1, 2, 3), [0, 0, 1, 1])], [detections], "ab")
    metrics = report.to_dict()
    assert [metrics[name] for name in ("conf", "precision", "recall", "F1")] == pytest.approx([0.5, 2 / 3, 0.5, 4 / 7])
    assert [metrics["per_class"][name]["precision"] for name in "ab"] == [1, 0.5]
    assert report.matches.confusion(0.3).tolist() == [[1, 1, 0], [0, 1, 1], [1, 0, 0]]


def test_a_surer_box_of_another_class_does_not_take_an_object_from_the_right_one():
    both = found(squares(0, 0), [0.9, 0.8], [1, 0])
    metrics = DetectionReport.of([record(squares(0), [0])], [both], "ab", predicted=[both], conf=0.5).to_dict()
    assert (metrics["precision"], metrics["recall"]) == (0.5, 1)


def test_a_box_in_a_crowd_region_is_not_a_mistake():
    truth = record([*squares(0), [100, 0, 300, 50]], [0, 0], [False, True])
    metrics = DetectionReport.of([truth], [found(squares(6, 0), [0.9, 0.8], [0, 0])], "a").to_dict()
    assert [metrics[name] for name in ("mAP", "precision", "boxes")] == pytest.approx([1, 1, 1])


@pytest.mark.filterwarnings("error")  # matplotlib warns of each glyph that it lacks
def test_plots_take_any_class_name(tmp_path):
    names = ["可乐 汉堡", "$\\frac$", "우유", "_hidden", *map(str, range(60))]
    truth = record(squares(*range(64)), range(64), image=write_photo(tmp_path / "a.jpg"))
    plot_report(DetectionReport.of([truth], [found(squares(9, 8), [0.9, 0.8], [9, 8])], names), tmp_path / "plots")
    written = sorted(path.name for path in (tmp_path / "plots").iterdir())
    assert written == ["confusion_matrix.png", "pr_curves.png", "predictions.jpg"]


def test_drawn_chinese_names_are_real_glyphs():
    blank, box = np.zeros((640, 640, 3), np.uint8), np.array([[10, 10, 300, 300]])
    pictures = [annotated(blank, box, np.array([0]), [name])[:640] for name in ("乐", "汉", "\U0010fffd")]
    assert len({picture.tobytes() for picture in pictures}) == 3


def test_tags_stay_inside_their_boxes():
    picture = np.zeros((640, 640, 3), np.uint8)
    draw_boxes(picture, np.array([[100, 100, 124, 140]]), np.array([3]), ["a_very_long_name"] * 4, np.array([0.9]))
    rows, columns = np.nonzero(picture.any(axis=2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 100, 124, 140)
    assert tuple(picture[101, 101]) == class_colour(3)
