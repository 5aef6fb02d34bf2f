"""Importing ``mmrazor.models`` on a current PyTorch. Import this module before any other part of mmrazor."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import torch
from mmengine.logging import MMLogger

_BACKEND_CONFIGS = "mmrazor.structures.quantization.backend_config"
_MAX_CHANNELS = 10_000


def _import_mmrazor() -> None:
    # Its tables of back-end operators are built on private parts of PyTorch 1.13. Only its own quantizers read them.
    stand_in = ModuleType(_BACKEND_CONFIGS)
    vars(stand_in).update(BackendConfigs={})
    sys.modules.setdefault(_BACKEND_CONFIGS, stand_in)
    limit = sys.getrecursionlimit()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import_module("mmrazor.models")
        # It would export everyone's fake quantization as operators of its own.
        for operator in ("::fake_quantize_per_channel_affine", "::fake_quantize_per_tensor_affine"):
            torch.onnx.unregister_custom_op_symbolic(operator, 11)
    # With its limit of a million, a deeply nested file would crash the process instead of being refused.
    sys.setrecursionlimit(limit)


@contextmanager
def tracing_channels() -> Iterator[None]:
    """mmrazor's channel tracer logs a line for each activation, and touches every deprecated name in PyTorch.

    It also recurses once for each channel of a layer.
    """
    logger = MMLogger.get_current_instance()
    level, limit = logger.level, sys.getrecursionlimit()
    logger.setLevel(logging.WARNING)
    sys.setrecursionlimit(limit + _MAX_CHANNELS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
        sys.setrecursionlimit(limit)


_import_mmrazor()
