"""The same integer sums as a detector's first two convolutions, in a shape that ncnn runs faster.

ncnn vectorises over eight channels, and these layers have many pixels and few channels. So they work on blocks of
pixels: the first takes 4x4 blocks and gives 2x2 blocks, each stacked as channels, and the second takes those.
"""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from supermarket.deploy.int8.ncnn_layers import DILATION, KERNEL, OUTPUTS, PADDING, STRIDE, WEIGHT_COUNT, Layer
from supermarket.deploy.int8.weights import Int8Weights


def with_blocked_stem(layers: list[Layer]) -> list[Layer]:
    """Return a network's layers with its first two INT8 convolutions working on blocks. Those two are changed in place.

    The network must begin with Focus or a 6x6 convolution, and then a 3x3 convolution of stride 2. Any other is
    returned as it is.
    """
    image, *body = layers
    has_focus = body[0].kind == "Reorg" and body[0].settings.get("0") == "2"
    if has_focus:
        first, *rest = body[1:]
        first_weights = _int8_weights_if(first, kernel=3, stride=1, padding=1)
    else:
        first, *rest = body
        first_weights = _int8_weights_if(first, kernel=6, stride=2, padding=2)
    second = next((layer for layer in rest if layer.kind != "Swish"), first)
    second_weights = _int8_weights_if(second, kernel=3, stride=2, padding=1)
    if first_weights is None or second_weights is None:
        return layers

    _set_2x2_kernel(first, _from_4x4_blocks(first_weights, has_focus), padding=(0, 0, 0, 0))
    first.bias = np.repeat(first.bias, 4)
    first.inputs = ["blocks"]
    _set_2x2_kernel(second, _from_2x2_blocks(second_weights), padding=(1, 0, 1, 0))
    two_on_each_side = {"0": "2", "1": "2", "2": "2", "3": "2"}
    margin = Layer("Padding", "margin", image.outputs, ["margin"], two_on_each_side)
    blocks = Layer("Reorg", "blocks", ["margin"], ["blocks"], {"0": "4"})
    return [image, margin, blocks, first, *rest]


def _int8_weights_if(layer: Layer, kernel: int, stride: int, padding: int) -> Int8Weights | None:
    """Return a layer's weights if it is an INT8 convolution of this geometry."""
    expected = {KERNEL: kernel, STRIDE: stride, PADDING: padding, DILATION: 1}
    for keys, value in expected.items():
        if any(int(layer.settings.get(key, value)) != value for key in keys):
            return None
    return layer.int8


def _from_4x4_blocks(weights: Int8Weights, has_focus: bool) -> Int8Weights:
    """Return the first convolution's weights for taking 4x4 blocks and giving 2x2 blocks."""
    kernel_6x6 = torch.from_numpy(weights.integers)
    if has_focus:
        kernel_6x6 = pixel_shuffle(kernel_6x6, 2)
    # The four pixels of an output block each see the kernel in another corner of the same 8x8 pixels.
    corners = [pad(kernel_6x6, (left, 2 - left, top, 2 - top)) for top in (0, 2) for left in (0, 2)]
    kernel_8x8 = torch.stack(corners, dim=1).flatten(0, 1)
    return replace(weights, integers=pixel_unshuffle(kernel_8x8, 4).numpy(), scales=np.repeat(weights.scales, 4))


def _from_2x2_blocks(weights: Int8Weights) -> Int8Weights:
    """Return the second convolution's 3x3 weights for taking 2x2 blocks."""
    kernel_4x4 = pad(torch.from_numpy(weights.integers), (1, 0, 1, 0))
    return replace(weights, integers=pixel_unshuffle(kernel_4x4, 2).numpy())


def _set_2x2_kernel(layer: Layer, weights: Int8Weights, padding: tuple[int, int, int, int]) -> None:
    """Make a layer a 2x2 convolution of stride 1 with these weights."""
    layer.int8 = weights
    layer.settings[OUTPUTS] = str(len(weights.integers))
    layer.settings[WEIGHT_COUNT] = str(weights.integers.size)
    layer.settings |= dict.fromkeys(KERNEL, "2")
    layer.settings |= dict.fromkeys(STRIDE, "1")
    layer.settings |= {key: str(pixels) for key, pixels in zip(PADDING, padding, strict=True)}
