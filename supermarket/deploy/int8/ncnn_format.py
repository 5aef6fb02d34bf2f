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

_FLOAT_TAG, _INT8_TAG = bytes(4), (0x000D4B38).to_bytes(4, "little")
_FLOAT_OUTPUT, _INT8_OUTPUT, _WINOGRAD = "2", "102", "64"
_FUSED_HARDSWISH = {ACTIVATION: "6", "-23310": "2,1.666667e-01,5.000000e-01"}
# The Winograd kernel holds 576 times the true sum in 32 bits. On fewer channels than this, it is also slower.
_LARGEST_WINOGRAD_SUM, _MIN_WINOGRAD_CHANNELS = 2**31 // 576, 32


def quantize_ncnn(
    param: Path, weights: Path, kernels: Mapping[str, np.ndarray], input_scales: Mapping[str, float], per_channel: bool
) -> None:
    """``kernels`` has every convolution's float weights, and ``input_scales`` the names of those to make INT8."""
    lines, floats = param.read_text(encoding="utf-8").splitlines(), weights.read_bytes()
    layers = list(map(Layer.parse, lines[2:]))
    found = _convolutions_by_name(layers, floats, kernels)
    for name, scale in input_scales.items():
        if name not in found:
            raise RuntimeError(f"pnnx merged or dropped {name}, which is to be INT8")
        found[name].int8 = Int8Weights.of(kernels[name], scale, per_channel)
    layers = with_blocked_stem(_with_hardswish_fused(layers))
    readers, parts, done = readers_of(layers), [], 0
    for layer in layers:
        if (int8 := layer.int8) is None:
            continue
        taken = _scales_taking(layer.outputs[0], readers)
        output_scales = [scale for scale in taken if scale] if len(taken) == 1 else []
        layer.settings[INT8] = _INT8_OUTPUT if output_scales else _FLOAT_OUTPUT
        if not _suits_winograd(int8.integers):
            layer.settings[FEATURES_OFF] = _WINOGRAD
        # ncnn's scales are the reciprocals.
        scales = (1 / np.array([*int8.scales, int8.input_scale, *output_scales])).astype("<f4")
        parts += [floats[done : layer.start], _INT8_TAG, int8.integers.tobytes(), bytes(-int8.integers.size % 4)]
        parts += [layer.bias.tobytes(), scales.tobytes()]
        done = layer.end
    weights.write_bytes(b"".join([*parts, floats[done:]]))
    counts = f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"
    param.write_text("\n".join([lines[0], counts, *(layer.line() for layer in layers), ""]), encoding="utf-8")


def _convolutions_by_name(layers: list[Layer], floats: bytes, kernels: Mapping[str, np.ndarray]) -> dict[str, Layer]:
    """pnnx drops the names, so each layer is known by its weights, which lie in the file in the layers' order."""
    starts = {name: floats.find(_FLOAT_TAG + kernel.astype("<f4").tobytes()) for name, kernel in kernels.items()}
    left, found = sorted((name for name in starts if starts[name] >= 0), key=lambda name: starts[name]), {}
    for layer in layers:
        if not (left and layer.kind.startswith("Convolution")):
            continue
        kernel = kernels[left[0]]
        if int(layer.settings[WEIGHT_COUNT]) == kernel.size:
            layer.start = starts[left[0]]
            bias_start = layer.start + len(_FLOAT_TAG) + 4 * kernel.size
            layer.bias = np.frombuffer(floats, "<f4", len(kernel) * int(layer.settings.get(HAS_BIAS, 0)), bias_start)
            layer.end = bias_start + layer.bias.nbytes
            found[left.pop(0)] = layer
    return found


def _with_hardswish_fused(layers: list[Layer]) -> list[Layer]:
    """pnnx fuses only ReLU. A fused activation lets a convolution hand INT8 to the next."""
    readers, fused = readers_of(layers), set()
    for layer in layers:
        following = readers[layer.outputs[0]]
        if layer.int8 and ACTIVATION not in layer.settings and [after.kind for after in following] == ["HardSwish"]:
            layer.settings |= _FUSED_HARDSWISH
            layer.outputs = following[0].outputs
            fused.add(following[0].name)
    return [layer for layer in layers if layer.name not in fused]


def _suits_winograd(integers: np.ndarray) -> bool:
    """Whether it pays, and no input whatever can overflow it."""
    largest_sum = LIMIT * int(np.abs(integers, dtype=np.int64).sum(axis=(1, 2, 3)).max())
    return integers.shape[1] >= _MIN_WINOGRAD_CHANNELS and largest_sum < _LARGEST_WINOGRAD_SUM


def _scales_taking(blob: str, readers: Mapping[str, list[Layer]]) -> set[float | None]:
    """The input scales of what reads a blob, through splits. ``None`` stands for a reader of floats."""
    scales: set[float | None] = set() if readers[blob] else {None}
    for layer in readers[blob]:
        if layer.kind == "Split":
            scales.update(*(_scales_taking(output, readers) for output in layer.outputs))
        else:
            scales.add(layer.int8.input_scale if layer.int8 else None)
    return scales
