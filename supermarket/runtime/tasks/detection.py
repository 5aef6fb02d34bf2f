"""The task of finding products as boxes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import DETECTIONS, Bundle
from supermarket.runtime.predictors.detection import DetectionPredictor, with_faint_boxes
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.nms import pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter, Candidates
from supermarket.runtime.tasks.base import Agreement, RunNetwork, Task

# A box this near to the confidence threshold may fall on either side of it.
_SCORE_MARGIN = 0.03
_SCORE_MARGIN_IN_INT8 = 0.1
_MIN_AGREEMENT = {"boxes_matched": 0.97, "median_box_iou": 0.98}
_MIN_AGREEMENT_IN_INT8 = {"boxes_matched": 0.9, "median_box_iou": 0.93}
# Rounding can make NMS keep the other of two nearly equal boxes, so a share of only a few boxes says little.
_MIN_BOXES_TO_JUDGE = 30


class Detection(Task):
    """A detector's network gives whatever its bundle's box decoder takes."""

    name = "detection"
    model_kind = "detector"
    metric = "mAP"
    evaluator = "supermarket.evaluation.evaluators.detection:DetectionEvaluator"
    training = "supermarket.engine.tasks.detection:DetectionTraining"

    @override
    def bundle_predictor(self, bundle: Bundle, run: RunNetwork, **settings: Any) -> DetectionPredictor:
        if bundle.box_filter is None or bundle.decoder is None:
            raise UserError(f"The bundle {bundle.folder} is damaged: it is a detector's, and has no thresholds.")
        return DetectionPredictor(
            network=partial(_candidates, bundle, run),
            box_filter=bundle.box_filter,
            faint_boxes_mean_tiny_products=bundle.decoder.faint_boxes_mean_tiny_products,
            **settings,
        )

    @override
    def agreement(self, found: Sequence[Detections], expected: Sequence[Detections], bundle: Bundle) -> Agreement:
        assert bundle.box_filter is not None
        is_int8 = bundle.weights_precision == INT8
        sure_score = bundle.box_filter.conf + (_SCORE_MARGIN_IN_INT8 if is_int8 else _SCORE_MARGIN)
        overlaps = []
        for ours, theirs in zip(found, expected, strict=True):
            overlaps += _best_overlaps(ours, theirs, sure_score) + _best_overlaps(theirs, ours, sure_score)
        matched = [iou for iou in overlaps if iou > 0.5]

        box_count = len(overlaps) // 2
        figures: dict[str, float] = {"boxes": box_count}
        if overlaps:
            figures["boxes_matched"] = len(matched) / len(overlaps)
        if matched:
            figures["median_box_iou"] = float(np.median(matched))
        minimums = _MIN_AGREEMENT_IN_INT8 if is_int8 else _MIN_AGREEMENT
        summary = f"{figures.get('boxes_matched', 1):.1%} of {box_count} boxes match"
        return Agreement(figures, minimums if box_count >= _MIN_BOXES_TO_JUDGE else {}, summary)


def _best_overlaps(own: Detections, other: Detections, min_score: float) -> list[float]:
    """For each of one side's sure boxes, its best IoU with a box of the same class on the other side."""
    sure = own.select(own.scores >= min_score)
    is_same_class = sure.class_ids[:, None] == other.class_ids
    return np.where(is_same_class, pairwise_iou(sure.boxes, other.boxes), 0).max(axis=1, initial=0).tolist()


def _candidates(bundle: Bundle, run: RunNetwork, pixels: np.ndarray, box_filter: BoxFilter) -> list[Candidates]:
    outputs = run(pixels)
    return [_candidates_of_image(bundle, outputs, image, box_filter) for image in range(len(pixels))]


def _candidates_of_image(bundle: Bundle, outputs: list[np.ndarray], image: int, box_filter: BoxFilter) -> Candidates:
    assert bundle.decoder is not None and bundle.box_filter is not None
    has_graph_nms = DETECTIONS in bundle.outputs
    if has_graph_nms and box_filter == bundle.box_filter:
        return _kept_by_graph_nms(outputs[-1], image, len(bundle.class_names))

    # Other thresholds than the graph's own need the raw outputs.
    raw_outputs = outputs[:-1] if has_graph_nms else outputs
    decoded = bundle.decoder.decode([output[image] for output in raw_outputs], box_filter.conf)
    if not (has_graph_nms and box_filter == with_faint_boxes(bundle.box_filter)):
        return decoded

    kept = _kept_by_graph_nms(outputs[-1], image, len(bundle.class_names))
    is_faint = decoded.scores.max(axis=1) < bundle.box_filter.conf
    boxes = np.vstack([kept.boxes, decoded.boxes[is_faint]])
    return Candidates(boxes, np.vstack([kept.scores, decoded.scores[is_faint]]))


def _kept_by_graph_nms(table: np.ndarray, image: int, class_count: int) -> Candidates:
    """``table`` has a row for each box of the batch: image index, corners, score and class."""
    rows = table[table[:, 0] == image]
    is_its_class = rows[:, 6:] == np.arange(class_count)
    return Candidates(rows[:, 1:5], np.where(is_its_class, rows[:, 5:6], 0))
