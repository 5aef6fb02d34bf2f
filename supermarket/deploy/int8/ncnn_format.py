"""Rewriting a float ncnn model in ncnn's own INT8 format, for which no wheel ships a tool."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from supermarket.deploy.int8.ncnn_layers import (
    ACTIVATION,
    FEATURES_OFF,
    HAS_BIAS,
    INT8,
    WEIGHT_COUNT,
    Layer,
    readers_of,
)
from supermarket.deploy.int8.ncnn_stem import with_blocked_stem
from supermarket.deploy.int8.weights import Int8Weights
from supermarket.models.utils.int8 import LIMIT

# The four bytes before a layer's weights in the `.bin` file, which say their type.
_FLOAT_TAG = bytes(4)
_INT8_TAG = (0x000D4B38).to_bytes(4, "little")
# Values of the parameters INT8 and FEATURES_OFF.
_FLOAT_OUTPUT = "2"
_INT8_OUTPUT = "102"
_WINOGRAD = "64"
# Activation 6 is HardSwish, and the array after it has its slope and offset.
_FUSED_HARDSWISH = {ACTIVATION: "6", "-23310": "2,1.666667e-01,5.000000e-01"}
# The Winograd kernel holds 576 times the true sum in 32 bits.
_MAX_WINOGRAD_SUM = 2**31 // 576
# On fewer channels, it is slower than the plain kernel.
_MIN_WINOGRAD_CHANNELS = 32


def quantize_ncnn(
    param: Path, weights: Path, kernels: Mapping[str, np.ndarray], input_scales: Mapping[str, float], per_channel: bool
) -> None:
    """Rewrite a float model's ``.param`` and ``.bin`` files in place, with some convolutions in INT8.

    ``kernels`` has every convolution's float weights by name. ``input_scales`` names those to make INT8, each with the
    size of one step of its input. Raises a ``RuntimeError`` if one of them is not in the files.
    """
    magic_number, _, *layer_lines = param.read_text(encoding="utf-8").splitlines()
    layers = [Layer.parse(line) for line in layer_lines]
    floats = weights.read_bytes()
    convolutions = _convolutions_by_name(layers, floats, kernels)
    for name, scale in input_scales.items():
        if name not in convolutions:
            raise RuntimeError(f"pnnx merged or dropped {name}, which is to be INT8")
        convolutions[name].int8 = Int8Weights.of(kernels[name], scale, per_channel)
    layers = with_blocked_stem(_with_hardswish_fused(layers))

    readers = readers_of(layers)
    parts = []
    copied_up_to = 0
    for layer in layers:
        if layer.int8 is None:
            continue
        output_scale = _output_scale(layer, readers)
        layer.settings[INT8] = _FLOAT_OUTPUT if output_scale is None else _INT8_OUTPUT
        if not _suits_winograd(layer.int8.integers):
            layer.settings[FEATURES_OFF] = _WINOGRAD
        parts.append(floats[copied_up_to : layer.start])
        parts.append(_int8_bytes(layer.int8, layer.bias, output_scale))
        copied_up_to = layer.end
    parts.append(floats[copied_up_to:])
    weights.write_bytes(b"".join(parts))

    blob_count = sum(len(layer.outputs) for layer in layers)
    lines = [magic_number, f"{len(layers)} {blob_count}"] + [layer.line() for layer in layers]
    param.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _int8_bytes(weights: Int8Weights, bias: np.ndarray, output_scale: float | None) -> bytes:
    """Return an INT8 convolution's part of the ``.bin`` file."""
    scales = [*weights.scales, weights.input_scale]
    if output_scale is not None:
        scales.append(output_scale)
    reciprocals = (1 / np.array(scales)).astype("<f4")  # ncnn multiplies by its scales, where we divide.
    padding = bytes(-weights.integers.size % 4)
    return b"".join([_INT8_TAG, weights.integers.tobytes(), padding, bias.tobytes(), reciprocals.tobytes()])


def _convolutions_by_name(layers: list[Layer], floats: bytes, kernels: Mapping[str, np.ndarray]) -> dict[str, Layer]:
    """Return the layer of each kernel that is in the ``.bin`` file, with its ``start``, ``end`` and ``bias`` set.

    pnnx drops the names, so each layer is known by its weights, which lie in the file in the layers' order.
    """
    starts = {name: floats.find(_FLOAT_TAG + kernel.astype("<f4").tobytes()) for name, kernel in kernels.items()}
    unmatched = sorted((name for name in starts if starts[name] >= 0), key=lambda name: starts[name])
    found = {}
    for layer in layers:
        if not unmatched or not layer.kind.startswith("Convolution"):
            continue
        kernel = kernels[unmatched[0]]
        if int(layer.settings[WEIGHT_COUNT]) != kernel.size:
            continue
        name = unmatched.pop(0)
        layer.start = starts[name]
        bias_start = layer.start + len(_FLOAT_TAG) + 4 * kernel.size
        bias_count = len(kernel) if layer.settings.get(HAS_BIAS) == "1" else 0
        layer.bias = np.frombuffer(floats, "<f4", bias_count, bias_start)
        layer.end = bias_start + layer.bias.nbytes
        found[name] = layer
    return found


def _with_hardswish_fused(layers: list[Layer]) -> list[Layer]:
    """Return the layers with each HardSwish fused into the INT8 convolution before it.

    pnnx fuses only ReLU. A fused activation lets a convolution hand INT8 to the next.
    """
    readers = readers_of(layers)
    fused = set()
    for layer in layers:
        following = readers[layer.outputs[0]]
        if layer.int8 and ACTIVATION not in layer.settings and [after.kind for after in following] == ["HardSwish"]:
            layer.settings |= _FUSED_HARDSWISH
            layer.outputs = following[0].outputs
            fused.add(following[0].name)
    return [layer for layer in layers if layer.name not in fused]


def _suits_winograd(integers: np.ndarray) -> bool:
    """Return whether the Winograd kernel pays for these weights, and no input whatever can overflow it."""
    max_sum = LIMIT * int(np.abs(integers, dtype=np.int64).sum(axis=(1, 2, 3)).max())
    return integers.shape[1] >= _MIN_WINOGRAD_CHANNELS and max_sum < _MAX_WINOGRAD_SUM


def _output_scale(layer: Layer, readers: Mapping[str, list[Layer]]) -> float | None:
    """Return the scale at which all that read a layer's output take INT8, or ``None`` if it must give floats."""
    scales = _scales_taking(layer.outputs[0], readers)
    return scales.pop() if len(scales) == 1 else None


def _scales_taking(blob: str, readers: Mapping[str, list[Layer]]) -> set[float | None]:
    """Return the input scales of what reads a blob, through splits. ``None`` stands for a reader of floats."""
    if not readers[blob]:  # An output of the network.
        return {None}
    scales: set[float | None] = set()
    for layer in readers[blob]:
        if layer.kind == "Split":
            for output in layer.outputs:
                scales |= _scales_taking(output, readers)
        else:
            scales.add(layer.int8.input_scale if layer.int8 else None)
    return scales
