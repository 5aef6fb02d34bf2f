"""mmcv-lite has no ``mmcv._ext``, yet ``mmdet.models`` and ``mmseg.models`` import it.

Full mmcv does not compile against a current torch.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import NoReturn

import torch

_NAME = "mmcv._ext"


class _StandIn(ModuleType):
    @staticmethod
    def nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, offset: int) -> torch.Tensor:
        from torchvision.ops import nms

        return nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    def __getattr__(self, operator: str) -> Callable[..., NoReturn]:
        if operator.startswith("__"):
            raise AttributeError(operator)

        def missing(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(f"mmcv's compiled operator {operator!r} needs full mmcv; mmcv-lite is installed.")

        return missing


def stand_in_for_missing_ops() -> None:
    if _NAME not in sys.modules and find_spec(_NAME) is None:
        stand_in = _StandIn(_NAME)
        stand_in.__spec__ = ModuleSpec(_NAME, None)
        sys.modules[_NAME] = stand_in
