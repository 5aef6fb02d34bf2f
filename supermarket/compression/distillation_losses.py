"""How far a student's logits and feature maps are from its teacher's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate, logsigmoid, mse_loss

from supermarket.compression.stage import number_in
from supermarket.errors import UserError
from supermarket.models import YOLOv5Head
from supermarket.registry import MODELS
from supermarket.runtime.decoders.yolov5 import FIRST_CLASS, OBJECTNESS

# Rows below this teacher objectness would add next to nothing to the box and class terms.
_MIN_OBJECTNESS = 0.01


def binary_divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The KL divergence of each sigmoid. Times the temperature squared, its gradient keeps its size."""
    student, teacher = student / temperature, teacher / temperature
    target = teacher.sigmoid()
    cross, own = (binary_cross_entropy_with_logits(logits, target, reduction="none") for logits in (student, teacher))
    return (cross - own) * temperature**2


def _sized_like(maps: Tensor, other: Tensor) -> Tensor:
    return maps if maps.shape[2:] == other.shape[2:] else interpolate(maps, other.shape[2:], mode="bilinear")


class _LogitLoss(nn.Module):
    def __init__(self, temperature: float, loss_weight: float) -> None:
        super().__init__()
        self.temperature = number_in("temperature", temperature, 0.1, 100)
        self.loss_weight = number_in("loss_weight", loss_weight, 0, 1000)


@MODELS.register_module()
class DetectionLogitLoss(_LogitLoss):
    """Objectness in every cell; classes and boxes as far as the teacher sees an object. Divided by its objects.

    Classes are independent sigmoids, so each has a divergence of its own. Those after the teacher's last are free.
    """

    # The logarithm of the teacher's anchors over the student's, by level.
    anchor_shift: Tensor

    def fit_to(self, student: Any, teacher: Any) -> None:
        """Learn how the two detectors' boxes compare. Raises a ``UserError`` if their outputs do not correspond."""
        ours = student.bbox_head
        theirs = teacher.bbox_head
        if not (isinstance(ours, YOLOv5Head) and isinstance(theirs, YOLOv5Head)):
            raise UserError("DetectionLogitLoss needs a YOLOv5Head in both the teacher and the student.")
        if ours.strides != theirs.strides or ours.anchors.shape != theirs.anchors.shape:
            raise UserError("The teacher has other strides or another number of anchors than the student.")
        self.anchor_shift = (theirs.anchors / ours.anchors).log()

    def forward(self, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        total, objects = student[0].new_zeros((), dtype=torch.float32), student[0].new_zeros((), dtype=torch.float32)
        for *levels, shift in zip(student, teacher, self.anchor_shift.to(student[0].device), strict=True):
            ours, theirs = (level.permute(0, 2, 3, 1).unflatten(3, (len(shift), -1)) for level in levels)
            objectness = theirs[..., OBJECTNESS].float()
            total = total + binary_divergence(ours[..., OBJECTNESS].float(), objectness, self.temperature).sum()
            rows = (objectness.sigmoid() > _MIN_OBJECTNESS).nonzero(as_tuple=True)
            ours, theirs, weights = (
                ours[rows][:, : theirs.shape[-1]].float(),
                theirs[rows].float(),
                objectness[rows].sigmoid(),
            )
            classes = binary_divergence(ours[:, FIRST_CLASS:], theirs[:, FIRST_CLASS:], self.temperature)
            centres = 2 * (ours[:, :2].sigmoid() - theirs[:, :2].sigmoid())
            log_sizes = 2 * (logsigmoid(ours[:, 2:4]) - logsigmoid(theirs[:, 2:4])) - shift[rows[3]]
            total = total + (weights * torch.cat([classes, centres.abs(), log_sizes.abs()], dim=1).sum(dim=1)).sum()
            objects = objects + weights.sum()
        return self.loss_weight * total / objects.clamp_min(len(student[0]))


@MODELS.register_module()
class PixelLogitLoss(_LogitLoss):
    """The KL divergence of the softmax over classes, averaged over pixels."""

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        ours, theirs = (
            (logits.float().contiguous() / self.temperature).log_softmax(dim=1)
            for logits in (student, _sized_like(teacher, student))
        )
        return self.loss_weight * self.temperature**2 * (theirs.exp() * (theirs - ours)).sum(dim=1).mean()


@MODELS.register_module()
class FeatureLoss(nn.Module):
    """The share of the teacher's feature map, by its mean square, that the student's connector does not reproduce."""

    def __init__(self, loss_weight: float) -> None:
        super().__init__()
        self.loss_weight = number_in("loss_weight", loss_weight, 0, 1000)

    def forward(self, student: Tensor | Sequence[Tensor], teacher: Tensor | Sequence[Tensor]) -> Tensor:
        """Of several maps, the sum."""
        if not (isinstance(student, Tensor) and isinstance(teacher, Tensor)):
            return torch.stack([self(*maps) for maps in zip(student, teacher, strict=True)]).sum()
        teacher = _sized_like(teacher, student).float()
        return self.loss_weight * mse_loss(student.float(), teacher) / teacher.square().mean().clamp_min(1e-12)
