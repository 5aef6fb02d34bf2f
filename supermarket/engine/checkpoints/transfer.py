"""Starting a model from another one's weights."""

import re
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
from supermarket.models.stock import StockNetwork

_STEM = "backbone.layers.0."
_FOCUS_STEM = "backbone.layers.0.conv."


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
    """Copy each tensor whose name and shape fit, and class rows by name. Returns a sentence on what was loaded.

    ``class_names`` are the model's. Raises a ``UserError`` if the weights are those of another stock backbone.
    """
    target = model.state_dict()
    weights = _with_stem_of(target, source.state_dict)
    old_ids = {name: index for index, name in enumerate(source.class_names)}
    reused = {index: old_ids[name] for index, name in enumerate(class_names) if name in old_ids}

    class_layers = model.class_layers()
    for layer, first_class in class_layers.items():
        for name in target.keys() & weights.keys():
            rows_per_group = first_class + len(class_names)
            # A binary head has one channel for its two classes, and is copied as it is.
            if not name.startswith(f"{layer}.") or len(target[name]) % rows_per_group:
                continue
            new = target[name].unflatten(0, (-1, rows_per_group))
            old = weights.pop(name)
            old_length = len(new) * (first_class + len(source.class_names))
            if old.shape == (old_length, *new.shape[2:]):
                weights[name] = _with_old_rows(new, old.unflatten(0, (len(new), -1)), first_class, reused).flatten(0, 1)

    fresh = [name for name, tensor in target.items() if name not in weights or weights[name].shape != tensor.shape]
    if isinstance(model, StockNetwork):
        _require_same_backbone(model, fresh)
    for name in target.keys() - fresh:
        target[name].copy_(weights[name])
    report = f"{len(target) - len(fresh)} of {len(target)} tensors"
    if fresh:
        report += f" (not {fresh[0]} and {len(fresh) - 1} more, which it lacks in that shape)"
    if class_layers:
        report += f"; {len(reused)} of {len(class_names)} classes keep their rows by name, the others start anew"
    return report


def _require_same_backbone(model: StockNetwork, fresh: Sequence[str]) -> None:
    """A stock config may freeze the layers that it takes to be pretrained, which would then stay random."""
    backbone = [f"backbone.{name}" for name, _ in model.backbone.named_parameters()]
    missing = set(backbone).intersection(fresh)
    if len(missing) > len(backbone) / 2:
        raise UserError(
            f"The starting weights are not those of {model.name}: they lack {len(missing)} of its backbone's "
            f"{len(backbone)} tensors. Use the config that they were trained with."
        )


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
    strided_kernel = f"{_STEM}conv.weight"
    focus_kernel = f"{_FOCUS_STEM}conv.weight"
    if focus_kernel in target and strided_kernel in weights and weights[strided_kernel].shape[2] == 6:
        kernel = Focus.kernel_from_strided(weights[strided_kernel])
        return {**_renamed(weights, _STEM, _FOCUS_STEM), focus_kernel: kernel}
    if strided_kernel in target and focus_kernel in weights and weights[focus_kernel].shape[2] == 3:
        kernel = Focus.kernel_to_strided(weights[focus_kernel])
        return {**_renamed(weights, _FOCUS_STEM, _STEM), strided_kernel: kernel}
    return dict(weights)


def _renamed(weights: Mapping[str, Tensor], old_prefix: str, new_prefix: str) -> dict[str, Tensor]:
    return {re.sub(f"^{re.escape(old_prefix)}", new_prefix, name): value for name, value in weights.items()}
