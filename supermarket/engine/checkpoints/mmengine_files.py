"""The checkpoints that mmengine itself writes, such as those that mmdet and mmseg publish."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError

_MODEL_OF_HEAD = {"bbox_head": "MMDetDetector", "decode_head": "MMSegSegmentor"}


def is_mmengine_file(stored: Mapping[str, Any]) -> bool:
    """Whether the contents of a PyTorch file have the layout of mmengine's checkpoints."""
    return isinstance(stored.get("state_dict"), dict) and isinstance(stored.get("meta"), dict)


def convert_mmengine_file(stored: Mapping[str, Any], path: Path) -> Checkpoint:
    """Return the weights and class names of an mmengine checkpoint, for a run to start from.

    Such a file describes its network only as a Python program, which is never run. So the result names no parts.
    """
    weights = {name: value for name, value in stored["state_dict"].items() if torch.is_tensor(value)}
    parts = {name.partition(".")[0] for name in weights}
    heads = [head for head in _MODEL_OF_HEAD if head in parts]
    if not heads:
        raise UserError(
            f"{path} is from mmengine, but of no single-stage detector or segmentor. To start a stock model's backbone "
            "from it, name it in model.backbone.init_cfg."
        )
    meta = stored["meta"]
    dataset = {**meta, **meta.get("dataset_meta", {})}
    class_names = dataset.get("classes") or dataset.get("CLASSES") or ()
    model = {"type": _MODEL_OF_HEAD[heads[0]], heads[0]: {}}
    return Checkpoint(model, weights, tuple(map(str, class_names)), img_size=0)
