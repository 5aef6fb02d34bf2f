"""A bundle as a predictor."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from supermarket.runtime.bundles.bundle import DETECTIONS, Bundle
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.runtime.predictors.base import ThreadedNetwork
from supermarket.runtime.predictors.detection import DetectionPredictor, with_faint_boxes
from supermarket.runtime.predictors.segmentation import SegmentationPredictor
from supermarket.runtime.processing.selection import BoxFilter, Candidates, decode_levels


def _detect(runner: RunnerPool, pixels: np.ndarray, box_filter: BoxFilter) -> list[Candidates]:
    bundle, outputs = runner.bundle, runner(pixels)
    levels, anchors = outputs[: len(bundle.strides)], np.array(bundle.anchors, np.float32)
    decoded = (decode_levels(image, anchors, bundle.strides, box_filter) for image in zip(*levels, strict=True))
    own = bundle.box_filter
    if DETECTIONS not in bundle.outputs or own is None or box_filter not in (own, with_faint_boxes(own)):
        return list(decoded)
    # Rows of image index, corners, score and class. Other thresholds than the graph's own need the raw outputs.
    tables = (outputs[-1][outputs[-1][:, 0] == index] for index in range(len(pixels)))
    classes = np.arange(len(bundle.class_names))
    kept = [Candidates(rows[:, 1:5], rows[:, 5:6] * (rows[:, 6:] == classes)) for rows in tables]
    if box_filter == own:
        return kept
    return [_with_rows_below(own.conf, raw, graphs) for raw, graphs in zip(decoded, kept, strict=True)]


def _with_rows_below(conf: float, raw: Candidates, kept: Candidates) -> Candidates:
    """What the graph's NMS kept, and the raw rows that were too faint for it."""
    is_faint = raw.scores.max(axis=1) < conf
    return Candidates(np.vstack([kept.boxes, raw.boxes[is_faint]]), np.vstack([kept.scores, raw.scores[is_faint]]))


def settings_of(bundle: Bundle) -> dict[str, Any]:
    names = ("class_names", "img_size", "stride", "input_wh", "batch_size", "trained_on")
    return {"origin": bundle.source.get("origin", {})} | {name: getattr(bundle, name) for name in names}


def _segment(runner: RunnerPool, pixels: np.ndarray) -> np.ndarray:
    return runner(pixels)[0]


def predictor_on(runner: RunnerPool) -> DetectionPredictor | SegmentationPredictor:
    bundle, shared = runner.bundle, settings_of(runner.bundle)
    network = _detect if bundle.box_filter else _segment
    shared["network"] = partial(network, runner)
    shared["runs_on"] = f"{bundle.backend} {runner.kind.version()}, {runner.precision}, {runner.device}"
    if runner.device == "cpu" and bundle.batch_size == 1 and runner.kind.runs_side_by_side:
        shared["threaded"] = ThreadedNetwork(runner.threads, partial(network, replace(runner, threads=1)))
    return (
        DetectionPredictor(box_filter=bundle.box_filter, **shared)
        if bundle.box_filter
        else SegmentationPredictor(**shared)
    )
