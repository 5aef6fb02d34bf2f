"""Training on: plainly, with another activation, or with a penalty that readies channels for pruning."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from supermarket.compression.stage import Stage, number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.models import YOLOv5Detector
from supermarket.models.layers.blocks import Conv, activation_class
from supermarket.registry import MODELS


@MODELS.register_module()
class FineTuning(Stage):
    """``activation`` replaces that of every ``Conv`` layer. A backbone from mmdet or mmseg keeps its own."""

    def __init__(self, architecture: Any, activation: str | None = None) -> None:
        super().__init__(architecture)
        self.activation, self.activation_class = activation, activation and activation_class(activation)

    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        parts = {
            name
            for name, part in self.architecture.named_children()
            if any(
                isinstance(layer, Conv) and type(layer.activation) is not self.activation_class
                for layer in part.modules()
            )
        }
        if not (self.activation and parts):
            return checkpoint
        self.refuse_int8("Change its activation")
        model, swap = dict(checkpoint.model), {"activation": self.activation}
        if isinstance(self.architecture, YOLOv5Detector):
            # It hands its own activation to the parts that set none.
            model |= swap
            parts = {name for name in parts if "activation" in model[name]}
        return replace(checkpoint, model=model | {name: model[name] | swap for name in parts})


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
        scales = torch.cat(
            [norm.weight for norm in self.modules() if isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm)]
        )
        return {**super().loss(inputs, data_samples), "loss_sparsity": self.penalty * scales.abs().sum()}
