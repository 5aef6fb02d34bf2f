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
    """Return the KL divergence of the sigmoid of each of the student's logits from the teacher's, in their shape.

    It is multiplied by the temperature squared, so that its gradient keeps its size (Hinton et al., 2015).
    """
    student = student / temperature
    teacher = teacher / temperature
    target = teacher.sigmoid()
    cross_entropy = binary_cross_entropy_with_logits(student, target, reduction="none")
    entropy = binary_cross_entropy_with_logits(teacher, target, reduction="none")
    return (cross_entropy - entropy) * temperature**2


def _sized_like(maps: Tensor, other: Tensor) -> Tensor:
    return maps if maps.shape[2:] == other.shape[2:] else interpolate(maps, other.shape[2:], mode="bilinear")


def _by_anchor(level: Tensor, anchor_count: int) -> Tensor:
    """A level's output as ``(batch, height, width, anchors, 5 + classes)``."""
    return level.permute(0, 2, 3, 1).unflatten(3, (anchor_count, -1))


class _LogitLoss(nn.Module):
    def __init__(self, temperature: float, loss_weight: float) -> None:
        super().__init__()
        self.temperature = number_in("temperature", temperature, 0.1, 100)
        self.loss_weight = number_in("loss_weight", loss_weight, 0, 1000)


@MODELS.register_module()
class DetectionLogitLoss(_LogitLoss):
    """Compares two YOLOv5 heads: objectness in every cell, and classes and boxes as far as the teacher sees an object.

    Classes are independent sigmoids, so each has a divergence of its own, where mmrazor's ``KLDivergence`` would take
    a softmax. The student's classes after the teacher's last are not compared.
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
        """Return the loss for each of the teacher's objects, from both heads' outputs by level.

        A level is ``(batch, anchors * (5 + classes), height, width)``.
        """
        total = student[0].new_zeros((), dtype=torch.float32)
        objects = torch.zeros_like(total)
        shifts = self.anchor_shift.to(total.device)
        for student_level, teacher_level, shift in zip(student, teacher, shifts, strict=True):
            ours = _by_anchor(student_level, len(shift))
            theirs = _by_anchor(teacher_level, len(shift))
            objectness = theirs[..., OBJECTNESS].float()
            total = total + binary_divergence(ours[..., OBJECTNESS].float(), objectness, self.temperature).sum()

            rows = (objectness.sigmoid() > _MIN_OBJECTNESS).nonzero(as_tuple=True)
            weights = objectness[rows].sigmoid()
            our_rows = ours[rows][:, : theirs.shape[-1]].float()
            anchor_ids = rows[3]
            total = total + (weights * self._row_losses(our_rows, theirs[rows].float(), shift[anchor_ids])).sum()
            objects = objects + weights.sum()
        batch_size = len(student[0])
        return self.loss_weight * total / objects.clamp_min(batch_size)

    def _row_losses(self, ours: Tensor, theirs: Tensor, anchor_shift: Tensor) -> Tensor:
        """The sum of the class and box terms for each of ``(n, 5 + classes)`` rows of logits."""
        classes = binary_divergence(ours[:, FIRST_CLASS:], theirs[:, FIRST_CLASS:], self.temperature)
        centres = 2 * (ours[:, :2].sigmoid() - theirs[:, :2].sigmoid())
        log_sizes = 2 * (logsigmoid(ours[:, 2:4]) - logsigmoid(theirs[:, 2:4])) - anchor_shift
        return torch.cat([classes, centres.abs(), log_sizes.abs()], dim=1).sum(dim=1)


@MODELS.register_module()
class PixelLogitLoss(_LogitLoss):
    """The KL divergence of the softmax over classes, averaged over pixels.

    mmrazor's ``KLDivergence`` needs maps of one size, and its weight would have to follow the number of pixels or of
    classes, whichever its reduction is.
    """

    def forward(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Return the loss for ``(batch, classes, height, width)`` logits. The teacher's may have another size."""
        ours = self._log_probabilities(student)
        theirs = self._log_probabilities(_sized_like(teacher, student))
        divergence = (theirs.exp() * (theirs - ours)).sum(dim=1).mean()
        return self.loss_weight * self.temperature**2 * divergence

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        return (logits.float().contiguous() / self.temperature).log_softmax(dim=1)


@MODELS.register_module()
class FeatureLoss(nn.Module):
    """The share of the teacher's feature map, by its mean square, that the student's connector does not reproduce.

    mmrazor's ``L2Loss`` either grows with the teacher's values, or normalises both maps, which fails on the zeros that
    a connector starts from.
    """

    def __init__(self, loss_weight: float) -> None:
        super().__init__()
        self.loss_weight = number_in("loss_weight", loss_weight, 0, 1000)

    def forward(self, student: Tensor | Sequence[Tensor], teacher: Tensor | Sequence[Tensor]) -> Tensor:
        """Return the loss for two ``(batch, channels, height, width)`` maps, or its sum over two lists of them."""
        if not (isinstance(student, Tensor) and isinstance(teacher, Tensor)):
            return torch.stack([self(ours, theirs) for ours, theirs in zip(student, teacher, strict=True)]).sum()
        teacher = _sized_like(teacher, student).float()
        return self.loss_weight * mse_loss(student.float(), teacher) / teacher.square().mean().clamp_min(1e-12)
