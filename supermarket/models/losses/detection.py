"""Box, objectness and class losses. They are called as mmdet's are, so mmdet's can take their place."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from supermarket.compat.upstream import weight_reduce_loss
from supermarket.registry import MODELS

_EPS = 1e-7


def aligned_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    """The IoU of each box with its counterpart."""
    shared_wh = torch.minimum(first_xyxy[:, 2:], second_xyxy[:, 2:]) - torch.maximum(
        first_xyxy[:, :2], second_xyxy[:, :2]
    )
    shared = _area(shared_wh.clamp(min=0))
    return shared / (_area(_size(first_xyxy)) + _area(_size(second_xyxy)) - shared + _EPS)


def _size(boxes_xyxy: Tensor) -> Tensor:
    return boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]


def _area(size_wh: Tensor) -> Tensor:
    return size_wh[:, 0] * size_wh[:, 1]


class ElementwiseLoss(nn.Module):
    """The weighted sum of ``elementwise`` over ``avg_factor``, or else its mean."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self, pred: Tensor, target: Tensor, weight: Tensor | None = None, avg_factor: float | None = None
    ) -> Tensor:
        return self.loss_weight * weight_reduce_loss(self.elementwise(pred, target), weight, "mean", avg_factor)


class _DistanceIoULoss(ElementwiseLoss):
    """1 - IoU, plus the centres' squared distance over the enclosing box's diagonal, plus a shape term."""

    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        raise NotImplementedError

    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        iou = aligned_iou(pred, target)
        enclosing_wh = torch.maximum(pred[:, 2:], target[:, 2:]) - torch.minimum(pred[:, :2], target[:, :2])
        centre_offset = (pred[:, :2] + pred[:, 2:] - target[:, :2] - target[:, 2:]) / 2
        distance = centre_offset.square().sum(1) / (enclosing_wh.square().sum(1) + _EPS)
        return 1 - iou + distance + self.shape_term(_size(pred), _size(target), enclosing_wh, iou)


@MODELS.register_module()
class CIoULoss(_DistanceIoULoss):
    """Complete IoU of ``x0, y0, x1, y1`` boxes (Zheng et al., 2020), whose shape term compares aspect ratios."""

    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        angles = [torch.atan(size[:, 0] / (size[:, 1] + _EPS)) for size in (pred_wh, target_wh)]
        aspect = (4 / math.pi**2) * (angles[0] - angles[1]).square()
        return (aspect / (1 - iou + aspect + _EPS)).detach() * aspect


@MODELS.register_module()
class EIoULoss(_DistanceIoULoss):
    """Efficient IoU of ``x0, y0, x1, y1`` boxes (Zhang et al., 2021), whose shape term compares widths and heights."""

    def shape_term(self, pred_wh: Tensor, target_wh: Tensor, enclosing_wh: Tensor, iou: Tensor) -> Tensor:
        return ((pred_wh - target_wh).square() / (enclosing_wh.square() + _EPS)).sum(1)


@MODELS.register_module()
class BCELoss(ElementwiseLoss):
    """Binary cross-entropy of logits against targets between 0 and 1."""

    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(pred, target, reduction="none")


@MODELS.register_module()
class FocalLoss(BCELoss):
    """Focal loss of logits (Lin et al., 2017). Unlike mmdet's, it takes the soft targets that objectness has."""

    def __init__(self, gamma: float = 1.5, alpha: float = 0.25, loss_weight: float = 1.0) -> None:
        super().__init__(loss_weight)
        self.gamma, self.alpha = gamma, alpha

    def elementwise(self, pred: Tensor, target: Tensor) -> Tensor:
        probability = pred.sigmoid()
        # The floor keeps the gradient finite for a gamma below 1.
        error = (target * (1 - probability) + (1 - target) * probability).clamp(min=_EPS)
        balance = target * self.alpha + (1 - target) * (1 - self.alpha)
        return balance * error**self.gamma * super().elementwise(pred, target)
