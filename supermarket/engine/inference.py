"""PyTorch as a back end of the predictors. It runs in float32, so that a checkpoint scores the same everywhere."""

from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from supermarket.compat.tf32 import without_tf32
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.config.hardware import choose_device
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.processing.selection import BoxFilter, Candidates


def _raw_outputs(model: YOLOv5Detector | Segmentor, pixels: np.ndarray) -> tuple[torch.Tensor, ...]:
    inputs = model.data_preprocessor.normalise(torch.from_numpy(pixels))
    with nullcontext() if inputs.is_cpu else without_tf32():
        return model.raw_outputs(inputs)


@torch.inference_mode()
def _detect(detector: YOLOv5Detector, pixels: np.ndarray, box_filter: BoxFilter) -> list[Candidates]:
    return detector.bbox_head.candidates(_raw_outputs(detector, pixels), box_filter)


@torch.inference_mode()
def _segment(segmentor: Segmentor, pixels: np.ndarray) -> np.ndarray:
    (logits,) = _raw_outputs(segmentor, pixels)
    return logits.contiguous().cpu().numpy()


def model_predictor(
    model: YOLOv5Detector | Segmentor, box_filter: BoxFilter | None, **settings: Any
) -> DetectionPredictor | SegmentationPredictor:
    settings["runs_on"] = f"PyTorch {torch.__version__}, float32, {next(model.parameters()).device}"
    if isinstance(model, Segmentor):
        return SegmentationPredictor(network=partial(_segment, model), **settings)
    return DetectionPredictor(network=partial(_detect, model), box_filter=box_filter or BoxFilter(), **settings)


def checkpoint_predictor(path: str | PathLike[str], device: str = "auto") -> DetectionPredictor | SegmentationPredictor:
    checkpoint = read_checkpoint(path)
    model = build_model(checkpoint, Path(path))
    fold_norms(model)
    settings = {name: getattr(checkpoint, name) for name in ("class_names", "img_size", "trained_on", "origin")}
    return model_predictor(model.to(choose_device(device)), BoxFilter(checkpoint.conf), stride=model.stride, **settings)
