"""mmcv-lite has no ``mmcv._ext``, yet ``mmdet.models`` and ``mmseg.models`` import it.

Full mmcv does not compile against a current torch. The stand-in stays in ``sys.modules``, as mmcv's own modules hold
it.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import NoReturn

import torch
from torch import Tensor

from supermarket.errors import UserError

_NAME = "mmcv._ext"


class MissingOperatorError(UserError, NotImplementedError):
    """A model has called one of mmcv's compiled operators."""


class _StandIn(ModuleType):
    """NMS, and the focal loss that mmdet calls on a GPU, from torchvision. Any other operator raises when called."""

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        return nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
    ) -> None:
        output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))

    @staticmethod
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weight: Tensor, gradient: Tensor, gamma: float, alpha: float
    ) -> None:
        with torch.enable_grad():
            logits = logits.detach().requires_grad_()
            (found,) = torch.autograd.grad(_focal_loss(logits, labels, weight, gamma, alpha).sum(), logits)
        gradient.copy_(found)

    def __getattr__(self, operator: str) -> Callable[..., NoReturn]:
        if operator.startswith("__"):
            raise AttributeError(operator)

        def missing(*args: object, **kwargs: object) -> NoReturn:
            raise MissingOperatorError(
                f"This model needs mmcv's compiled operator {operator!r}, which only full mmcv has; mmcv-lite is "
                "installed. Choose a model without it."
            )

        return missing


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    """For ``(n, classes)`` logits. The label after the last class is the background, and ``weight`` may be empty."""
    from torchvision.ops import sigmoid_focal_loss

    is_label = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = sigmoid_focal_loss(logits, is_label.to(logits), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def stand_in_for_missing_ops() -> None:
    """Put the stand-in in the place of ``mmcv._ext``, unless full mmcv is installed."""
    if _NAME not in sys.modules and find_spec(_NAME) is None:
        stand_in = _StandIn(_NAME)
        stand_in.__spec__ = ModuleSpec(_NAME, None)
        sys.modules[_NAME] = stand_in
