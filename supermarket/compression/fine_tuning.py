"""Training on: plainly, with another activation, or with a penalty that readies channels for pruning."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from supermarket.compression.stage import Stage, number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.models import YOLOv5Detector
from supermarket.models.layers.blocks import Conv, activation_class
from supermarket.registry import MODELS


@MODELS.register_module()
class FineTuning(Stage):
    """Trains a model on, with ``activation`` in the place of that of every ``Conv`` layer, if it is given.

    A backbone from mmdet or mmseg keeps its own activation.
    """

    def __init__(self, architecture: Any, activation: str | None = None) -> None:
        super().__init__(architecture)
        self.activation = activation
        self.activation_class = activation_class(activation) if activation else None

    @override
    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        parts = [name for name, part in self.architecture.named_children() if self._has_other_activation(part)]
        if not (self.activation and parts):
            return checkpoint
        self.refuse_int8("Change its activation")
        model = dict(checkpoint.model)
        if isinstance(self.architecture, YOLOv5Detector):
            # It hands its own activation to the parts that set none.
            model["activation"] = self.activation
            parts = [name for name in parts if "activation" in model[name]]
        for name in parts:
            model[name] = {**model[name], "activation": self.activation}
        return replace(checkpoint, model=model)

    def _has_other_activation(self, part: nn.Module) -> bool:
        convolutions = [layer for layer in part.modules() if isinstance(layer, Conv)]
        return any(type(layer.activation) is not self.activation_class for layer in convolutions)


@MODELS.register_module()
class SparsityTraining(FineTuning):
    """Adds ``penalty`` times the sum of BatchNorm's absolute scales to the loss (Liu et al., 2017).

    As a part of the loss, it is scaled, accumulated and averaged over processes with the rest.
    """

    keeps_best_epoch = False

    def __init__(self, architecture: Any, penalty: float, activation: str | None = None) -> None:
        super().__init__(architecture, activation)
        self.penalty = number_in("penalty", penalty, 0, 1)

    def loss(self, inputs: Tensor, data_samples: Any = None) -> dict[str, Tensor]:
        """Return the network's losses by name, and ``loss_sparsity``."""
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm)]
        scales = torch.cat([norm.weight for norm in norms])
        return {**super().loss(inputs, data_samples), "loss_sparsity": self.penalty * scales.abs().sum()}
