"""Folding BatchNorm into convolutions, for inference."""

from torch import nn

from supermarket.compat.upstream import DetectionResNet, SegmentationResNet, fuse_conv_bn
from supermarket.models.layers.blocks import Conv
from supermarket.models.utils.int8 import Int8Simulation


def fold_norms(model: nn.Module) -> None:
    if isinstance(simulation := getattr(model, "int8", None), Int8Simulation):
        simulation.fold(model)
    for module in list(model.modules()):
        if isinstance(module, Conv):
            module.fold_norm()
        # mmcv pairs layers by the order in which they were made, which is not every network's order of running.
        elif type(module) in (DetectionResNet, SegmentationResNet):
            fuse_conv_bn(module)
