"""Starting a model from another one's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.tasks import MODEL_KINDS, task_of
from supermarket.errors import UserError
from supermarket.models.heads.yolov5 import FIRST_CLASS
from supermarket.models.layers.blocks import Focus

_SIZES = {(0.33, 0.25): "n", (0.33, 0.5): "s", (0.67, 0.75): "m", (1, 1): "l", (1.33, 1.25): "x"}
_STEM, _FOCUS_STEM = "backbone.layers.0.", "backbone.layers.0.conv."


def check_same_task(model: Mapping[str, Any], source: Mapping[str, Any], path: str) -> None:
    if task_of(model) != task_of(source):
        raise UserError(
            f"{path} is a {MODEL_KINDS[task_of(source)]}, but the config builds a {MODEL_KINDS[task_of(model)]}."
        )


def check_same_kind(model: Mapping[str, Any], source: Mapping[str, Any], path: str) -> None:
    check_same_task(model, source, path)
    wanted, found = ((part.get("depth_multiple", 1), part.get("width_multiple", 1)) for part in (model, source))
    if wanted != found:
        names = [
            f"size {_SIZES[size]}" if size in _SIZES else "depth {} and width {}".format(*size)
            for size in (found, wanted)
        ]
        way_out = f" Use configs/yolov5{_SIZES[found]}_supermarket.py, or other weights." if found in _SIZES else ""
        raise UserError(f"{path} is a detector of {names[0]}, but the config builds {names[1]}.{way_out}")


@torch.no_grad()
def transfer_weights(model: nn.Module, class_names: Sequence[str], source: Checkpoint) -> str:
    """Copy each tensor whose name and shape fit, and class rows by name. Returns a sentence on what was loaded."""
    target = model.state_dict()
    weights = _with_stem_of(target, source.state_dict)
    old_ids = {name: index for index, name in enumerate(source.class_names)}
    reused = {index: old_ids[name] for index, name in enumerate(class_names) if name in old_ids}
    # A detector's output has rows for the box and objectness before its classes, once for each anchor.
    first = FIRST_CLASS if "bbox_head" in source.model else 0
    new_rows = [*range(first), *(first + index for index in reused)]
    old_rows = [*range(first), *(first + index for index in reused.values())]
    fresh = []
    for name, tensor in target.items():
        old = weights.get(name)
        if old is not None and name.startswith(("bbox_head.convs.", "decode_head.conv_seg.")):
            by_anchor = tensor.unflatten(0, (-1, first + len(class_names))).clone()
            kept = old.unflatten(0, (-1, first + len(source.class_names)))[:, old_rows]
            old = None
            if kept.shape == by_anchor[:, new_rows].shape:
                by_anchor[:, new_rows] = kept.to(tensor)
                old = by_anchor.flatten(0, 1)
        if old is not None and old.shape == tensor.shape:
            tensor.copy_(old)
        else:
            fresh.append(name)
    report = f"{len(target) - len(fresh)} of {len(target)} tensors"
    if fresh:
        report += f" (not {fresh[0]} and {len(fresh) - 1} more, which it lacks in that shape)"
    return f"{report}; {len(reused)} of {len(class_names)} classes keep their rows by name, the others start anew"


def _with_stem_of(target: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Focus with a 3x3 kernel equals a 6x6 convolution, so either stem's weights serve the other."""
    kernel = "conv.weight"
    for old, new, size, convert in (
        (_STEM, _FOCUS_STEM, 6, Focus.kernel_from_strided),
        (_FOCUS_STEM, _STEM, 3, Focus.kernel_to_strided),
    ):
        if new + kernel in target and old + kernel in weights and weights[old + kernel].shape[2] == size:
            renamed = {
                new + name[len(old) :] if name.startswith(old) else name: value for name, value in weights.items()
            }
            return {**renamed, new + kernel: convert(weights[old + kernel])}
    return dict(weights)
