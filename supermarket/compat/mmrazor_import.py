"""Importing ``mmrazor.models`` on a current PyTorch. Import this module before any other part of mmrazor."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import torch
import torch.ao.quantization.backend_config.utils  # PyTorch's tables use it without importing it.
from mmengine.logging import MMLogger
from torch.ao.quantization.backend_config import get_native_backend_config, get_tensorrt_backend_config

from supermarket.support.imports import undoing_import_effects

_BACKEND_CONFIGS = "mmrazor.structures.quantization.backend_config"
_MAX_CHANNELS = 10_000


def _backend_configs() -> ModuleType:
    """A stand-in for mmrazor's tables of back-end operators, which are built on private parts of PyTorch 1.13.

    Only mmrazor's own quantizers read them, and they get PyTorch's tables. It has none for OpenVINO or for research.
    """
    native = get_native_backend_config()
    tables = {"academic": native, "native": native, "openvino": native, "tensorrt": get_tensorrt_backend_config()}
    stand_in = ModuleType(_BACKEND_CONFIGS)
    vars(stand_in).update(BackendConfigs=tables)
    return stand_in


def _import_mmrazor() -> None:
    backend_configs = sys.modules.setdefault(_BACKEND_CONFIGS, _backend_configs())
    # With mmrazor's recursion limit of a million, a deeply nested file would crash the process and not be refused.
    with undoing_import_effects():
        warnings.simplefilter("ignore")
        import_module("mmrazor.models")
        # It would export everyone's fake quantization as operators of its own.
        for operator in ("::fake_quantize_per_channel_affine", "::fake_quantize_per_tensor_affine"):
            torch.onnx.unregister_custom_op_symbolic(operator, 11)
    package, _, name = _BACKEND_CONFIGS.rpartition(".")
    setattr(sys.modules[package], name, backend_configs)


@contextmanager
def tracing_channels() -> Iterator[None]:
    """Within the block, mmrazor's channel tracer runs quietly and has room to recurse.

    It logs a line for each activation, touches every deprecated name in PyTorch, and recurses once for each channel of
    a layer.
    """
    logger = MMLogger.get_current_instance()
    level = logger.level
    limit = sys.getrecursionlimit()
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
