"""Learning new products under the eye of the model that knows the old ones."""

from torch import nn

from supermarket.compression.distillation import Distillation
from supermarket.registry import MODELS


@MODELS.register_module()
class KeepOldProducts(Distillation):
    """``class_names`` are the old model's, which the student's begin with.

    BatchNorm keeps the old photos' statistics, which those of a few new products would otherwise replace.
    """

    def train(self, mode: bool = True) -> "KeepOldProducts":
        super().train(mode)

        for module in self.student.modules():
            if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                module.eval()
        return self
