"""Proving that an export behaves as its checkpoint does."""

import logging
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from supermarket.engine.inference import model_predictor
from supermarket.errors import UserError
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.runtime import DetectionPredictor, Detections, Segmentation, SegmentationPredictor
from supermarket.runtime.backends import runner_class
from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.precision import default_threads, machine_of
from supermarket.runtime.bundles.predictor import predictor_on, settings_of
from supermarket.runtime.bundles.reference import allowed_error, raw_outputs, relative_error
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.runtime.bundles.trial import Trial, TrialResult
from supermarket.runtime.processing.letterbox import stack_rgb
from supermarket.runtime.processing.nms import pairwise_iou

logger = logging.getLogger(__name__)
_RAW_PHOTOS = 3
# A box this near to the confidence threshold may fall on either side of it.
_SCORE_MARGIN = 0.03
_MIN_AGREEMENT = {"boxes_matched": 0.97, "median_box_iou": 0.98, "pixels_equal": 0.997}
_INT8_SCORE_MARGIN = 0.1
_MIN_INT8_AGREEMENT = {"boxes_matched": 0.9, "median_box_iou": 0.93, "pixels_equal": 0.98}
# Rounding can make NMS keep the other of two nearly equal boxes, so a share of only a few boxes says little.
_MIN_BOXES_TO_JUDGE = 30


@torch.inference_mode()
def torch_outputs(model: YOLOv5Detector | Segmentor, bundle: Bundle, pixels: np.ndarray) -> dict[str, np.ndarray]:
    outputs = model.raw_outputs(model.data_preprocessor.normalise(torch.from_numpy(pixels)))
    return raw_outputs(bundle, [output.numpy() for output in outputs])


def check_parity(model: YOLOv5Detector | Segmentor, bundle: Bundle, photos: list[Path], device: str) -> dict[str, Any]:
    """Try each precision. The first must pass; a shorter one that does not is recorded, and never chosen."""
    backend, device = where_to_run(bundle.backend, device)
    if backend != bundle.backend:
        logger.info(
            "TensorRT cannot run here, so its ONNX is checked under ONNX Runtime, and its engine on the device."
        )
    precisions = runner_class(bundle.backend).precisions_for(bundle, device)
    # Neither side tiles: a rounding could make them choose different tiles, which would say nothing of the export.
    predictor = model_predictor(model, bundle.box_filter, tile=0, **settings_of(bundle))
    batches = [stack_rgb(list(predictor.prepare(photo).pixels)) for photo in photos[:_RAW_PHOTOS]]
    if not bundle.input_wh:  # A converter can freeze a shape without saying so.
        batches.append(np.ascontiguousarray(batches[0].swapaxes(1, 2)[:, :, : 2 * bundle.stride]))
    if bundle.batch_size > 1:
        batches.append(np.concatenate([batches[0], batches[0][:, ::-1]]))
    expected = TrialResult([torch_outputs(model, bundle, batch) for batch in batches], list(predictor.map(photos)))
    trials = {}
    for precision in precisions:
        trials[precision] = trial = _judged(Trial(bundle, backend, precision, device, batches, photos), expected)
        if precision == precisions[0] and not trial["passed"]:
            raise UserError(f"The {bundle.backend} export does not match the checkpoint: {trial['fault']}.")
    passed = {name: trial["milliseconds"] for name, trial in trials.items() if trial["passed"]}
    return {
        "run_by": f"{backend} {runner_class(backend).version()}",
        "machine": machine_of(runner_class(backend), device),
        "fastest": min(passed, key=lambda name: passed[name]),
        "precisions": trials,
    }


def checked_predictor(bundle: Bundle, device: str) -> DetectionPredictor | SegmentationPredictor:
    """A fresh bundle as a predictor, on the back end and in the fastest precision that passed its parity check."""
    backend, device = where_to_run(bundle.backend, device)
    return predictor_on(RunnerPool(runner_class(backend), bundle, bundle.parity["fastest"], device, default_threads()))


def where_to_run(backend: str, device: str) -> tuple[str, str]:
    """The back end and the device that check an export here. Without a GPU, ONNX Runtime stands in for TensorRT."""
    try:
        return backend, runner_class(backend).device_for(device)
    except UserError:
        if backend != "tensorrt" or device not in ("auto", "cpu"):
            raise
        return "onnxruntime", "cpu"


def _behaviour(trial: Trial) -> TrialResult:
    """In a process of its own, where a crash harms nothing. PyTorch has already run here, and is slow to import."""
    if trial.backend == "torchscript":
        return trial.run()
    exchange = trial.bundle.folder / "trial.pickle"
    exchange.write_bytes(pickle.dumps(trial))
    command = [sys.executable, "-m", Trial.__module__, str(exchange)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        said = " ".join(dict.fromkeys([line for line in lines[:1] if "Traceback" not in line] + lines[-1:]))
        raise UserError(f"{trial.backend} fails to run it, with exit code {done.returncode} ({said})")
    return pickle.loads(exchange.read_bytes())


def _judged(trial: Trial, expected: TrialResult) -> dict[str, Any]:
    try:
        found, allowed = _behaviour(trial), allowed_error(trial.bundle, trial.precision)
    except UserError as error:
        return {"passed": False, "fault": str(error)}
    pairs = list(zip(found.outputs, expected.outputs, strict=True))
    errors = {name: max(relative_error(ours[name], theirs[name]) for ours, theirs in pairs) for name in pairs[0][1]}
    faults = [
        f"the output {name} is off by {error:.2%} of its spread, and {allowed:.1%} is allowed"
        if np.isfinite(error)
        else f"the output {name} has another shape, or values that are not finite"
        for name, error in errors.items()
        if error > allowed
    ]
    margin, floors = (
        (_INT8_SCORE_MARGIN, _MIN_INT8_AGREEMENT) if trial.precision == INT8 else (_SCORE_MARGIN, _MIN_AGREEMENT)
    )
    if trial.bundle.box_filter:
        agreement = _box_agreement(found.results, expected.results, trial.bundle.box_filter.conf + margin)
    else:
        agreement = _mask_agreement(found.results, expected.results)
    faults += [
        f"{name} is {agreement[name]:.4f}, and {least} is needed"
        for name, least in floors.items()
        if agreement.get(name, 1) < least and agreement.get("boxes", np.inf) >= _MIN_BOXES_TO_JUDGE
    ]
    return {
        "passed": not faults,
        **({"fault": faults[0]} if faults else {}),
        "output_error": {name: error if np.isfinite(error) else None for name, error in errors.items()},
        **agreement,
        "milliseconds": round(found.milliseconds, 2),
    }


def _box_agreement(found: Sequence[Detections], expected: Sequence[Detections], sure: float) -> dict[str, float]:
    """Each side's sure boxes, against the other's best box of the same class."""
    overlaps = []
    for pair in zip(found, expected, strict=True):
        for own, other in (pair, pair[::-1]):
            own = own.select(own.scores >= sure)
            iou = pairwise_iou(own.boxes, other.boxes) * (own.class_ids[:, None] == other.class_ids)
            overlaps += iou.max(axis=1, initial=0).tolist()
    matched = [iou for iou in overlaps if iou > 0.5]
    figures = {"boxes_matched": len(matched) / len(overlaps)} if overlaps else {}
    return {
        "boxes": len(overlaps) // 2,
        **figures,
        **({"median_box_iou": float(np.median(matched))} if matched else {}),
    }


def _mask_agreement(found: Sequence[Segmentation], expected: Sequence[Segmentation]) -> dict[str, float]:
    shares = [np.mean(ours.mask == theirs.mask) for ours, theirs in zip(found, expected, strict=True)]
    return {"pixels_equal": float(np.mean(shares))}
