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
        starts_ends_axes_steps = ([row, column], [_TO_THE_END] * 2, [2, 3], [2, 2])
        return graph.op("Slice", x, *(graph.op("Constant", value_t=torch.tensor(v)) for v in starts_ends_axes_steps))


@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="onnxruntime")
@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="tensorrt")
class SlicedFocus(nn.Module):
    """Slice and concat, which need no plugin. Four slices, where PyTorch would write six."""

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        self.conv = focus.conv

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([_EverySecondPixel.apply(x, *offset) for offset in Focus.OFFSETS], dim=1))


@MODULE_REWRITER.register_rewrite_module(_FOCUS)
class StridedFocus(nn.Module):
    """The equal convolution of stride 2 and twice the kernel. MNN is slow to slice with a step."""

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        self.conv, old = copy.deepcopy(focus.conv), focus.conv.conv
        kernel = Focus.kernel_to_strided(old.weight.detach())
        self.conv.conv = nn.Conv2d(kernel.shape[1], len(kernel), kernel.shape[2], 2, 2 * int(old.padding[0]))
        self.conv.conv.weight, self.conv.conv.bias = nn.Parameter(kernel), old.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


@MODULE_REWRITER.register_rewrite_module(_FOCUS, backend="ncnn")
class UnshuffledFocus(nn.Module):
    """ncnn cannot slice with a step, and is slow to convolve three channels. It has a layer that does the same."""

    def __init__(self, focus: Focus, cfg: object) -> None:
        super().__init__()
        self.conv = copy.deepcopy(focus.conv)
        self.conv.conv.weight.data = nn.functional.pixel_unshuffle(
            Focus.kernel_to_strided(focus.conv.conv.weight.detach()), 2
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(nn.functional.pixel_unshuffle(x, 2))
