"""Applying a stage's one-off change to a checkpoint."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DefaultScope
from torch import Tensor

from supermarket.compression.stage import Stage, number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import require_compressible
from supermarket.engine.checkpoints.loading import build_model
from supermarket.engine.config.files import explaining_config_mistakes
from supermarket.engine.inference import model_predictor
from supermarket.errors import UserError
from supermarket.formats.sample_photos import sample_photos
from supermarket.registry import MODELS, SCOPE
from supermarket.runtime.processing.letterbox import stack_rgb
from supermarket.support.progress import track


def stage_class(algorithm: Mapping[str, Any]) -> type[Stage]:
    """Return the registered ``Stage`` that a config's ``type`` names. Raises a ``UserError`` that lists the others."""
    known = {
        name: part for name, part in MODELS.module_dict.items() if isinstance(part, type) and issubclass(part, Stage)
    }
    if str(algorithm.get("type")) not in known:
        raise UserError(f"A stage's type must be one of {', '.join(known)}, not {algorithm.get('type')!r}.")
    return known[algorithm["type"]]


def build_stage(algorithm: Mapping[str, Any], checkpoint: Checkpoint, path: Path) -> Stage:
    """Return the stage of the config ``algorithm`` around the model of ``checkpoint``, which was read from ``path``."""
    require_compressible(checkpoint.model, path)
    kind = stage_class(algorithm)
    model = build_model(checkpoint, path)
    with DefaultScope.overwrite_default_scope(SCOPE), explaining_config_mistakes():
        return MODELS.build({**algorithm, "type": kind, "architecture": model}).eval()


def rewritten(stage: Stage, checkpoint: Checkpoint, data: str, calibration_photos: int) -> Checkpoint:
    """Return ``checkpoint`` as ``stage`` changes it, without its training state.

    Up to ``calibration_photos`` training photos of the dataset at ``data`` are read, if the stage asks for them.
    """

    def inputs() -> Iterator[Tensor]:
        model = stage.architecture
        photos = sample_photos(data, calibration_photos, training_only=True)
        predictor = model_predictor(model, checkpoint)
        for photo in track(photos, "Calibrating", len(photos)):
            pixels = stack_rgb(list(predictor.prepare(photo).pixels))
            yield model.data_preprocessor.normalise(torch.from_numpy(pixels))

    return replace(stage.rewrite(checkpoint, inputs()), training=None)


def calibrated(checkpoint: Checkpoint, path: Path, data: str, calibration_photos: int, **settings: Any) -> Checkpoint:
    """Return ``checkpoint``, read from ``path``, quantized to INT8 without training.

    It is calibrated on the training photos of the dataset at ``data``. ``settings`` are ``Int8Quantization``'s.
    """
    stage = build_stage({"type": "Int8Quantization", **settings}, checkpoint, path)
    return rewritten(stage, checkpoint, data, int(number_in("calibration_photos", calibration_photos, 1, 10_000)))
