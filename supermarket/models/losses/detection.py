"""Box, objectness and class losses. They are called as mmdet's are, so mmdet's can take their place.

A box loss takes predicted and true ``(n, 4)`` boxes as ``x0, y0, x1, y1``.
"""

import math

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from typing_extensions import override

from supermarket.compat.upstream import weight_reduce_loss
from supermarket.registry import MODELS

_EPS = 1e-7


def _size(boxes_xyxy: Tensor) -> Tensor:
    return boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]


class ElementwiseLoss(nn.Module):
    """A loss that has a value for each element. A subclass gives ``elementwise``, and this reduces it."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        """Return the unreduced loss: one value for each box, or for each logit."""
        raise NotImplementedError

    def forward(
        self, pred: Tensor, target: Tensor, weight: Tensor | None = None, avg_factor: float | None = None
    ) -> Tensor:
        """Return ``loss_weight`` times the sum of the losses over ``avg_factor``, or without that their mean.

        ``weight`` multiplies each element's loss first.
        """
        return self.loss_weight * weight_reduce_loss(self.elementwise(pred, target), weight, "mean", avg_factor)


class _DistanceIoULoss(ElementwiseLoss):
    """1 - IoU, plus the centres' squared distance over the enclosing box's diagonal, plus a shape term."""

    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        """Return the ``(n,)`` penalty for a wrong shape, from ``(n, 2)`` widths and heights and ``(n,)`` IoUs."""
        raise NotImplementedError

    @override
    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        iou = bbox_overlaps(pred, target, is_aligned=True)
        enclosing_wh = torch.maximum(pred[:, 2:], target[:, 2:]) - torch.minimum(pred[:, :2], target[:, :2])
        centre_offset = (pred[:, :2] + pred[:, 2:] - target[:, :2] - target[:, 2:]) / 2
        distance = centre_offset.square().sum(1) / (enclosing_wh.square().sum(1) + _EPS)
        return 1 - iou + distance + self.shape_term(_size(pred), _size(target), enclosing_wh, iou)


@MODELS.register_module()
class CIoULoss(_DistanceIoULoss):
    """Complete IoU (Zheng et al., 2020), whose shape term compares aspect ratios.

    mmdet's gives NaN for a box that equals its target, and leaves the shape term out below an IoU of 0.5.
    """

    @override
    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        pred_angle = torch.atan(pred_wh[:, 0] / (pred_wh[:, 1] + _EPS))
        target_angle = torch.atan(target_wh[:, 0] / (target_wh[:, 1] + _EPS))
        aspect = (4 / math.pi**2) * (pred_angle - target_angle).square()
        trade_off = (aspect / (1 - iou + aspect + _EPS)).detach()
        return trade_off * aspect


@MODELS.register_module()
class EIoULoss(_DistanceIoULoss):
    """Efficient IoU (Zhang et al., 2021), whose shape term compares widths and heights.

    mmdet's loss of this name is another one, Extended IoU.
    """

    @override
    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        return ((pred_wh - target_wh).square() / (enclosing_wh.square() + _EPS)).sum(1)


@MODELS.register_module()
class BCELoss(ElementwiseLoss):
    """Binary cross-entropy of logits against targets between 0 and 1, of the same shape.

    mmdet's ``CrossEntropyLoss`` with ``use_sigmoid`` gives the same values, more slowly, as it masks ignored labels.
    """

    @override
    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(pred, target, reduction="none")


@MODELS.register_module()
class FocalLoss(BCELoss):
    """Focal loss of logits against targets between 0 and 1, of the same shape (Lin et al., 2017).

    With a ``gamma`` below 1, mmdet's has a gradient of NaN for a logit that is sure and right.
    """

    def __init__(self, gamma: float = 1.5, alpha: float = 0.25, loss_weight: float = 1.0) -> None:
        super().__init__(loss_weight)
        self.gamma = gamma
        self.alpha = alpha

    @override
    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        probability = pred.sigmoid()
        # The floor keeps the gradient finite for a gamma below 1.
        error = (target * (1 - probability) + (1 - target) * probability).clamp(min=_EPS)
        balance = target * self.alpha + (1 - target) * (1 - self.alpha)
        return balance * error**self.gamma * super().elementwise(pred, target)
