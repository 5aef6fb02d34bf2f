"""Learning new products while distilling from the model that knows the old ones."""

from torch import nn
from typing_extensions import override

from supermarket.compression.distillation import Distillation
from supermarket.registry import MODELS


@MODELS.register_module()
class KeepOldProducts(Distillation):
    """Distils from the old model, ``teacher``, so that a student that learns new products does not forget the old.

    ``class_names`` are the old model's, which the student's begin with. BatchNorm keeps the old photos' statistics,
    which those of a few new products would otherwise replace.
    """

    @override
    def train(self, mode: bool = True) -> "KeepOldProducts":
        super().train(mode)
        for module in self.student.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.eval()
        return self
