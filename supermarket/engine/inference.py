"""PyTorch as a back end of the predictor."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from supermarket.engine.checkpoint import Checkpoint
from supermarket.engine.hardware import choose_device
from supermarket.engine.loading import build_detector, read_checkpoint
from supermarket.models import YOLOv5Detector
from supermarket.models.layers import Conv
from supermarket.runtime import DetectionPredictor
from supermarket.runtime.decoding import Candidates, Protocol


class TorchNetwork:
    """Runs in float32, so that a checkpoint scores the same on every machine."""

    def __init__(self, detector: YOLOv5Detector, device: torch.device) -> None:
        for module in list(detector.modules()):
            if isinstance(module, Conv):
                module.fold_norm()
        self.detector = detector.to(device)

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, protocol: Protocol) -> list[Candidates]:
        outputs = self.detector(self.detector.data_preprocessor.normalise(torch.from_numpy(pixels)))
        return self.detector.bbox_head.candidates(outputs, protocol)


def predictor_of(checkpoint: Checkpoint, path: Path, device: str, img_size: int | None = None) -> DetectionPredictor:
    detector = build_detector(checkpoint, path)
    return DetectionPredictor(
        TorchNetwork(detector, choose_device(device)),
        checkpoint.class_names,
        checkpoint.img_size if img_size is None else img_size,
        detector.stride,
        Protocol(conf=checkpoint.conf),
    )


def load_predictor(
    model: str | PathLike[str],
    device: str = "auto",
    img_size: int | None = None,
    conf: float | None = None,
    iou: float | None = None,
    max_boxes: int | None = None,
) -> DetectionPredictor:
    predictor = predictor_of(read_checkpoint(model), Path(model), device, img_size)
    given = {"conf": conf, "iou": iou, "max_boxes": max_boxes}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return replace(predictor, protocol=replace(predictor.protocol, **changes))
