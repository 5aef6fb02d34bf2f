"""Pruning, quantization and distillation, as mmrazor algorithms. Importing this registers them."""

import supermarket.compat.mmrazor_import  # noqa: F401
from supermarket.compression.distillation import Distillation
from supermarket.compression.distillation_losses import DetectionLogitLoss, FeatureLoss, PixelLogitLoss
from supermarket.compression.fine_tuning import FineTuning, SparsityTraining
from supermarket.compression.keeping import KeepOldProducts
from supermarket.compression.pruning import ChannelPruning
from supermarket.compression.quantization import Int8Quantization

__all__ = [
    "ChannelPruning",
    "DetectionLogitLoss",
    "Distillation",
    "FeatureLoss",
    "FineTuning",
    "Int8Quantization",
    "KeepOldProducts",
    "PixelLogitLoss",
    "SparsityTraining",
]
