"""A segmentor's losses. They are called as mmseg's are, and unlike those are right for ignored pixels.

Each takes ``(batch, classes, height, width)`` logits and ``(batch, height, width)`` class ids. An ignored pixel adds
nothing to a loss, its gradient or what it is divided by, so a batch that is all ignored has a loss of 0.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from supermarket.errors import UserError
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.registry import PIXEL_LOSSES

BY_FREQUENCY = "frequency"
_HEAVIEST = 20.0
_TINY = 1e-12


def frequency_weights(pixels_per_class: Sequence[int], power: float) -> Tensor:
    """``(the commonest class's pixels / a class's pixels) ** power``, up to a cap that tames stray pixels."""
    counts = torch.tensor(pixels_per_class, dtype=torch.float64)
    return (counts.max() / counts.clamp(min=1)).pow(power).clamp(max=_HEAVIEST).float()


class PixelLoss(nn.Module):
    """``class_weight`` is a weight for each class, or ``"frequency"`` to take them from the training masks."""

    loss_name: str
    weights: Tensor | None

    def __init__(
        self,
        class_weight: Sequence[float] | str | None = None,
        frequency_power: float = 0.5,
        loss_weight: float = 1.0,
        loss_name: str | None = None,
    ) -> None:
        super().__init__()
        if isinstance(class_weight, str) and class_weight != BY_FREQUENCY:
            raise UserError(f"class_weight must be a list, {BY_FREQUENCY!r} or None, not {class_weight!r}.")
        self.class_weight, self.frequency_power, self.loss_weight = class_weight, frequency_power, loss_weight
        self.loss_name = loss_name or self.loss_name
        given = None if class_weight in (None, BY_FREQUENCY) else torch.tensor(class_weight, dtype=torch.float32)
        self.register_buffer("weights", given, persistent=False)

    def class_weights(self, logits: Tensor) -> Tensor:
        if self.weights is None and self.class_weight == BY_FREQUENCY:
            raise UserError("class_weight='frequency' needs ClassWeightHook, in default_hooks.class_weights.")
        if self.weights is not None and len(self.weights) != logits.shape[1]:
            raise UserError(f"class_weight has {len(self.weights)} values for {logits.shape[1]} classes.")
        return logits.new_ones(logits.shape[1]) if self.weights is None else self.weights.to(logits)

    def of_pixels(self, log_chances: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        """``target`` and ``counted``, each pixel's weight, are ``(batch, 1, height, width)``."""
        raise NotImplementedError

    def of_each_pixel(self, log_chances: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        """Each pixel's own loss. A loss of whole areas, such as Dice, has none."""
        return torch.zeros_like(counted)

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        ignore_index: int = IGNORE_VALUE,
        reduction_override: str | None = None,
    ) -> Tensor:
        """With ``reduction_override="none"``, each pixel's loss, by which mmseg's sampler finds the hard ones."""
        labelled = target != ignore_index
        counted = labelled.float() if weight is None else labelled * weight
        log_chances = pred.float().log_softmax(dim=1)
        pixels = (log_chances, (target * labelled).long()[:, None], counted[:, None])
        if reduction_override == "none":
            return self.loss_weight * self.of_each_pixel(*pixels)[:, 0]
        return self.loss_weight * self.of_pixels(*pixels)


@PIXEL_LOSSES.register_module()
class CrossEntropyLoss(PixelLoss):
    """The mean over pixels, each weighted by its class."""

    loss_name = "loss_ce"

    def of_true_class(self, log_chance: Tensor) -> Tensor:
        return -log_chance

    def of_each_pixel(self, log_chances: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        weights = self.class_weights(log_chances).take(target) * counted
        return weights * self.of_true_class(log_chances.gather(1, target))

    def of_pixels(self, log_chances: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        weights = self.class_weights(log_chances).take(target) * counted
        return (weights * self.of_true_class(log_chances.gather(1, target))).sum() / weights.sum().clamp(min=_TINY)


@PIXEL_LOSSES.register_module()
class FocalLoss(CrossEntropyLoss):
    """Softmax focal loss (Lin et al., 2017): cross-entropy times ``(1 - the true class's chance) ** gamma``."""

    loss_name = "loss_focal"

    def __init__(self, gamma: float = 2.0, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.gamma = gamma

    def of_true_class(self, log_chance: Tensor) -> Tensor:
        # The floor keeps the gradient finite for a gamma below 1.
        return -log_chance * (1 - log_chance.exp()).clamp(min=_TINY) ** self.gamma


@PIXEL_LOSSES.register_module()
class DiceLoss(PixelLoss):
    """1 - soft Dice (Milletari et al., 2016) over the whole batch, averaged over the classes labelled in it."""

    loss_name = "loss_dice"

    def of_pixels(self, log_chances: Tensor, target: Tensor, counted: Tensor) -> Tensor:
        chances = log_chances.exp() * counted
        truth = torch.zeros_like(chances).scatter_(1, target, 1.0)
        shared, predicted, labelled = (part.sum(dim=(0, 2, 3)) for part in (chances * truth, chances, truth * counted))
        weights = self.class_weights(log_chances) * (labelled > 0)
        dice = 2 * shared / (predicted + labelled).clamp(min=_TINY)
        return (weights * (1 - dice)).sum() / weights.sum().clamp(min=_TINY)
