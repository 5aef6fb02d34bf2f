"""Starting a model from another one's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.description import is_compressible
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.models.layers.blocks import Focus
from supermarket.models.network import Network

_STEM, _FOCUS_STEM = "backbone.layers.0.", "backbone.layers.0.conv."


def check_same_family(model: Mapping[str, Any], source: Mapping[str, Any], path: str) -> None:
    """Raise a ``UserError`` if the weights ``path``, described by ``source``, are of another task or type of model."""
    wanted = training_task_of(model).task
    found = training_task_of(source).task
    if wanted.name != found.name:
        raise UserError(f"{path} is a {found.model_kind}, but the config builds a {wanted.model_kind}.")
    if is_compressible(model) != is_compressible(source):
        raise UserError(f"{path} is a {source['type']}, whose weights do not fit the config's {model['type']}.")


@torch.no_grad()
def transfer_weights(model: Network, class_names: Sequence[str], source: Checkpoint) -> str:
    """Copy each tensor whose name and shape fit, and class rows by name. Returns a sentence on what was loaded."""
    target = model.state_dict()
    weights = _with_stem_of(target, source.state_dict)
    old_ids = {name: index for index, name in enumerate(source.class_names)}
    reused = {index: old_ids[name] for index, name in enumerate(class_names) if name in old_ids}

    for layer, first_class in model.class_layers().items():
        for name in target.keys() & weights.keys():
            if name.startswith(f"{layer}."):
                new = target[name].unflatten(0, (-1, first_class + len(class_names)))
                old = weights.pop(name).unflatten(0, (-1, first_class + len(source.class_names)))
                if new.shape[0] == old.shape[0] and new.shape[2:] == old.shape[2:]:
                    weights[name] = _with_old_rows(new, old, first_class, reused).flatten(0, 1)

    fresh = []
    for name, tensor in target.items():
        if name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])
        else:
            fresh.append(name)
    report = f"{len(target) - len(fresh)} of {len(target)} tensors"
    if fresh:
        report += f" (not {fresh[0]} and {len(fresh) - 1} more, which it lacks in that shape)"
    if model.class_layers():
        report += f"; {len(reused)} of {len(class_names)} classes keep their rows by name, the others start anew"
    return report


def _with_old_rows(new: Tensor, old: Tensor, first_class: int, reused: Mapping[int, int]) -> Tensor:
    """Both tensors are ``(groups, rows, ...)``. ``reused`` maps a new class id to the old one of the same name."""
    merged = new.clone()
    merged[:, :first_class] = old[:, :first_class]
    new_rows = [first_class + class_id for class_id in reused]
    old_rows = [first_class + class_id for class_id in reused.values()]
    merged[:, new_rows] = old[:, old_rows].to(new)
    return merged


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
