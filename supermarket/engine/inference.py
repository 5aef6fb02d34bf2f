"""PyTorch as a back end of the predictors. It runs in float32, so that a checkpoint scores the same everywhere."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from supermarket.engine.hardware import choose_device
from supermarket.engine.loading import build_model, read_checkpoint
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.models.layers import Conv
from supermarket.runtime import DetectionPredictor, SegmentationPredictor
from supermarket.runtime.decoding import Candidates, Protocol


@torch.inference_mode()
def _detect(detector: YOLOv5Detector, pixels: np.ndarray, protocol: Protocol) -> list[Candidates]:
    outputs = detector(detector.data_preprocessor.normalise(torch.from_numpy(pixels)))
    return detector.bbox_head.candidates(outputs, protocol)


@torch.inference_mode()
def _segment(segmentor: Segmentor, pixels: np.ndarray) -> np.ndarray:
    logits = segmentor.coarse_logits(segmentor.data_preprocessor.normalise(torch.from_numpy(pixels)))
    return logits.contiguous().cpu().numpy()


def checkpoint_predictor(path: str | PathLike[str], device: str = "auto") -> DetectionPredictor | SegmentationPredictor:
    checkpoint = read_checkpoint(path)
    model = build_model(checkpoint, Path(path))
    for module in list(model.modules()):
        if isinstance(module, Conv):
            module.fold_norm()
    model = model.to(choose_device(device))
    shared: dict[str, Any] = {
        "class_names": checkpoint.class_names,
        "img_size": checkpoint.img_size,
        "stride": model.stride,
        "trained_on": checkpoint.trained_on,
    }
    if isinstance(model, Segmentor):
        return SegmentationPredictor(network=partial(_segment, model), **shared)
    return DetectionPredictor(network=partial(_detect, model), protocol=Protocol(conf=checkpoint.conf), **shared)
