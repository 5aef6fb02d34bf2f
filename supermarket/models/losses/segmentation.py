"""A segmentor's losses. They are called as mmseg's are, and unlike those are right for ignored pixels.

Each takes ``(batch, classes, height, width)`` logits and ``(batch, height, width)`` class ids. An ignored pixel adds
nothing to a loss, its gradient or what it is divided by, so a batch that is all ignored has a loss of 0.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.shapes import IGNORE_VALUE
from supermarket.registry import PIXEL_LOSSES

BY_FREQUENCY = "frequency"
_MAX_CLASS_WEIGHT = 20.0
_EPS = 1e-12


def frequency_weights(pixels_per_class: Sequence[int], power: float) -> Tensor:
    """Return a float32 weight for each class: ``(the commonest class's pixels / its pixels) ** power``.

    Weights are capped, so that a class of a few stray pixels does not swamp the rest.
    """
    counts = torch.tensor(pixels_per_class, dtype=torch.float64)
    return (counts.max() / counts.clamp(min=1)).pow(power).clamp(max=_MAX_CLASS_WEIGHT).float()


class PixelLoss(nn.Module):
    """The base of a segmentor's losses. A subclass gives ``batch_loss``.

    ``class_weight`` is a weight for each class, or ``"frequency"`` to take the ``frequency_weights`` of the training
    masks, with ``frequency_power``. ``loss_name`` is the loss's key in the logs.
    """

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
        self.class_weight = class_weight
        self.frequency_power = frequency_power
        self.loss_weight = loss_weight
        self.loss_name = loss_name or self.loss_name
        given = None if class_weight in (None, BY_FREQUENCY) else torch.tensor(class_weight, dtype=torch.float32)
        self.register_buffer("weights", given, persistent=False)

    def class_weights(self, logits: Tensor) -> Tensor:
        """Return ``(classes,)`` weights of the logits' type. Raises a ``UserError`` if they are unset or do not fit."""
        if self.weights is None and self.class_weight == BY_FREQUENCY:
            raise UserError("class_weight='frequency' needs ClassWeightHook, in default_hooks.class_weights.")
        if self.weights is not None and len(self.weights) != logits.shape[1]:
            raise UserError(f"class_weight has {len(self.weights)} values for {logits.shape[1]} classes.")
        return logits.new_ones(logits.shape[1]) if self.weights is None else self.weights.to(logits)

    def batch_loss(self, log_probs: Tensor, target: Tensor, pixel_weights: Tensor) -> Tensor:
        """Return the batch's loss, from ``(batch, classes, height, width)`` log-probabilities.

        ``target`` and ``pixel_weights`` are ``(batch, 1, height, width)``. An ignored pixel has class 0 and weight 0.
        """
        raise NotImplementedError

    def pixel_losses(self, log_probs: Tensor, target: Tensor, pixel_weights: Tensor) -> Tensor:
        """Return ``(batch, 1, height, width)`` losses, for the arguments of ``batch_loss``.

        A loss of whole areas, such as Dice, gives zeros.
        """
        return torch.zeros_like(pixel_weights)

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        ignore_index: int = IGNORE_VALUE,
        reduction_override: str | None = None,
    ) -> Tensor:
        """Return the loss of the logits ``pred``. ``weight`` has each pixel's weight, in the shape of ``target``.

        With ``reduction_override="none"`` it gives each pixel's loss, by which mmseg's sampler finds the hard ones.
        """
        is_labelled = target != ignore_index
        pixel_weights = torch.where(is_labelled, 1.0 if weight is None else weight, 0.0)[:, None]
        class_ids = torch.where(is_labelled, target, 0).long()[:, None]
        log_probs = pred.float().log_softmax(dim=1)
        if reduction_override == "none":
            return self.loss_weight * self.pixel_losses(log_probs, class_ids, pixel_weights)[:, 0]
        return self.loss_weight * self.batch_loss(log_probs, class_ids, pixel_weights)


@PIXEL_LOSSES.register_module()
class CrossEntropyLoss(PixelLoss):
    """Cross-entropy, as the mean over the labelled pixels, each weighted by its class.

    With ``class_weight``, mmseg's raises an ``IndexError`` on an ignored pixel.
    """

    loss_name = "loss_ce"

    def true_class_loss(self, log_prob: Tensor) -> Tensor:
        """Return each pixel's unweighted loss, from the log-probability of its true class."""
        return -log_prob

    @override
    def pixel_losses(self, log_probs: Tensor, target: Tensor, pixel_weights: Tensor) -> Tensor:
        weights = self.class_weights(log_probs).take(target) * pixel_weights
        return weights * self.true_class_loss(log_probs.gather(1, target))

    @override
    def batch_loss(self, log_probs: Tensor, target: Tensor, pixel_weights: Tensor) -> Tensor:
        weights = self.class_weights(log_probs).take(target) * pixel_weights
        losses = weights * self.true_class_loss(log_probs.gather(1, target))
        return losses.sum() / weights.sum().clamp(min=_EPS)


@PIXEL_LOSSES.register_module()
class FocalLoss(CrossEntropyLoss):
    """Softmax focal loss (Lin et al., 2017): cross-entropy times ``(1 - the true class's probability) ** gamma``.

    mmseg has only the sigmoid form, in which classes do not compete for a pixel.
    """

    loss_name = "loss_focal"

    def __init__(self, gamma: float = 2.0, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.gamma = gamma

    @override
    def true_class_loss(self, log_prob: Tensor) -> Tensor:
        # The floor keeps the gradient finite for a gamma below 1.
        return -log_prob * (1 - log_prob.exp()).clamp(min=_EPS) ** self.gamma


@PIXEL_LOSSES.register_module()
class DiceLoss(PixelLoss):
    """1 - soft Dice (Milletari et al., 2016) over the whole batch, averaged over the classes labelled in it.

    mmseg's counts what is predicted for ignored pixels.
    """

    loss_name = "loss_dice"

    @override
    def batch_loss(self, log_probs: Tensor, target: Tensor, pixel_weights: Tensor) -> Tensor:
        probs = log_probs.exp() * pixel_weights
        one_hot = torch.zeros_like(probs).scatter_(1, target, 1.0)
        all_but_classes = (0, 2, 3)
        intersection = (probs * one_hot).sum(dim=all_but_classes)
        predicted = probs.sum(dim=all_but_classes)
        labelled = (one_hot * pixel_weights).sum(dim=all_but_classes)
        weights = torch.where(labelled > 0, self.class_weights(log_probs), 0.0)
        dice = 2 * intersection / (predicted + labelled).clamp(min=_EPS)
        return (weights * (1 - dice)).sum() / weights.sum().clamp(min=_EPS)
