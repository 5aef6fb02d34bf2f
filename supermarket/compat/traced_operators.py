"""Operators that stock models need traced in another way than mmdeploy and PyTorch do it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from mmdeploy.utils import IR
from torch import Tensor, nn
from torch.nn import functional

_adaptive_average = functional.adaptive_avg_pool2d
_usual_attention = nn.MultiheadAttention.forward


@contextmanager
def exact_at_any_size(ir: IR) -> Iterator[None]:
    """Within the block, which belongs inside mmdeploy's ``RewriterContext``, three operators are replaced.

    NMS gives back its input, because some heads' rewriters always end in it. Adaptive pooling is exact, whereas
    mmdeploy's computes something else unless the output's sides divide the input's. And attention takes any number of
    tokens, which PyTorch's ONNX exporter would freeze.
    """
    with ExitStack() as patches:
        patches.enter_context(patch.object(import_module("mmdeploy.mmcv.ops.nms"), "_multiclass_nms", _without_nms))
        pool = _adaptive_average_by_matrices if ir == IR.ONNX else _adaptive_average
        patches.enter_context(patch.object(functional, "adaptive_avg_pool2d", pool))
        if ir == IR.ONNX:
            patches.enter_context(patch.object(nn.MultiheadAttention, "forward", _plain_attention))
        yield


def _without_nms(boxes: Tensor, scores: Tensor, **settings: Any) -> tuple[Tensor, Tensor]:
    return boxes, scores


def _adaptive_average_by_matrices(features: Tensor, output_size: Any) -> Tensor:
    """ONNX has no adaptive pooling. Two matrix products give exactly that, for inputs of any size."""
    rows, columns = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    if rows == columns == 1:
        return _adaptive_average(features, 1)
    row_means = _averaging_matrix(features.shape[2], rows).to(features.dtype)
    column_means = _averaging_matrix(features.shape[3], columns).to(features.dtype)
    return row_means @ features @ column_means.T


def _averaging_matrix(length: int, bin_count: int) -> Tensor:
    """A ``(bin_count, length)`` matrix whose rows average the cells that each of the equal bins touches."""
    # In units of 1 / bin_count cells, every edge is a whole number.
    cell_starts = torch.arange(length)[None] * bin_count
    bin_starts = torch.arange(bin_count)[:, None] * length
    touches = ((cell_starts + bin_count > bin_starts) & (cell_starts < bin_starts + length)).float()
    return touches / touches.sum(dim=1, keepdim=True)


def _plain_attention(layer: Any, query: Tensor, key: Tensor, value: Tensor, **masks: Any) -> tuple[Tensor, Any]:
    """``nn.MultiheadAttention.forward``, for ``(tokens, batch, channels)`` inputs without masks."""
    has_extras = layer.bias_k is not None or layer.add_zero_attn or any(mask is not None for mask in masks.values())
    if has_extras or layer.batch_first or layer.in_proj_weight is None:
        return _usual_attention(layer, query, key, value, **masks)

    def by_head(tokens: Tensor, part: int) -> Tensor:
        rows = slice(part * layer.embed_dim, (part + 1) * layer.embed_dim)
        bias = None if layer.in_proj_bias is None else layer.in_proj_bias[rows]
        projected = functional.linear(tokens.transpose(0, 1), layer.in_proj_weight[rows], bias)
        return projected.reshape(tokens.shape[1], -1, layer.num_heads, layer.head_dim).transpose(1, 2)

    likeness = (by_head(query, 0) * layer.head_dim**-0.5) @ by_head(key, 1).transpose(2, 3)
    mixed = likeness.softmax(dim=3) @ by_head(value, 2)
    joined = mixed.transpose(1, 2).reshape(query.shape[1], -1, layer.embed_dim)
    return layer.out_proj(joined).transpose(0, 1), None
