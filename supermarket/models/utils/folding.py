"""Folding BatchNorm into convolutions, for inference."""

from torch import nn

from supermarket.compat.upstream import DetectionResNet, SegmentationResNet, fuse_conv_bn
from supermarket.models.layers.blocks import Conv
from supermarket.models.utils.int8 import Int8Simulation


def fold_norms(model: nn.Module) -> None:
    """Fold BatchNorm into the convolution before it, in place: in INT8 layers, ``Conv`` blocks and ResNets.

    mmcv's ``fuse_conv_bn`` is kept to ResNets. It pairs layers by the order in which they were made, which gives wrong
    outputs in a network that runs them in another order.
    """
    simulation = getattr(model, "int8", None)
    if isinstance(simulation, Int8Simulation):
        simulation.fold(model)
    for module in list(model.modules()):
        if isinstance(module, Conv):
            module.fold_norm()
        elif type(module) in (DetectionResNet, SegmentationResNet):
            fuse_conv_bn(module)
