"""What mmdeploy puts in place of ``Focus`` before it traces. Importing this registers them."""

import copy
from typing import Any

import torch
from mmdeploy.core import MODULE_REWRITER
from torch import Tensor, nn

from supermarket.models.layers.blocks import Focus

_FOCUS = "supermarket.models.layers.blocks.Focus"
_TO_THE_END = 2**31 - 1


class _EverySecondPixel(torch.autograd.Function):
    """One ONNX ``Slice`` over both axes."""

    @staticmethod
    def forward(context: Any, x: Tensor, row: int, column: int) -> Tensor:
        return x[:, :, row::2, column::2].clone()

    @staticmethod
    def symbolic(graph: Any, x: Any, row: int, column: int) -> Any:
        starts = graph.op("Constant", value_t=torch.tensor([row, column]))
        ends = graph.op("Constant", value_t=torch.tensor([_TO_THE_END, _TO_THE_END]))
        axes = graph.op("Constant", value_t=torch.tensor([2, 3]))
        steps = graph.op("Constant", value_t=torch.tensor([2, 2]))
        return graph.op("Slice", x, starts, ends, axes, steps)


@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="onnxruntime")
@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="tensorrt")
class SlicedFocus(nn.Module):
    """Focus as four slices and a concat, which need no plugin. PyTorch would write six slices."""

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        self.conv = focus.conv

    def forward(self, x: Tensor) -> Tensor:
        """Return what ``Focus`` gives for a ``(batch, channels, height, width)`` input."""
        return self.conv(torch.cat([_EverySecondPixel.apply(x, *offset) for offset in Focus.OFFSETS], dim=1))


@MODULE_REWRITER.register_rewrite_module(_FOCUS)
class StridedFocus(nn.Module):
    """Focus as the equal convolution of stride 2 and twice the kernel. MNN is slow to slice with a step."""

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        original = focus.conv.conv
        kernel = Focus.kernel_to_strided(original.weight.detach())
        out_channels, in_channels, kernel_size, _ = kernel.shape
        strided = nn.Conv2d(in_channels, out_channels, kernel_size, stride=2, padding=2 * int(original.padding[0]))
        strided.weight = nn.Parameter(kernel)
        strided.bias = original.bias
        self.conv = copy.deepcopy(focus.conv)
        self.conv.conv = strided

    def forward(self, x: Tensor) -> Tensor:
        """Return what ``Focus`` gives for a ``(batch, channels, height, width)`` input."""
        return self.conv(x)


@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="ncnn")
class UnshuffledFocus(nn.Module):
    """Focus as a pixel unshuffle, which is ncnn's ``Reorg`` layer, and a convolution with its channels reordered.

    ncnn cannot slice with a step, and is slow to convolve three channels.
    """

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        self.conv = copy.deepcopy(focus.conv)
        kernel = Focus.kernel_to_strided(focus.conv.conv.weight.detach())
        self.conv.conv.weight.data = nn.functional.pixel_unshuffle(kernel, 2)

    def forward(self, x: Tensor) -> Tensor:
        """Return what ``Focus`` gives for a ``(batch, channels, height, width)`` input."""
        return self.conv(nn.functional.pixel_unshuffle(x, 2))
