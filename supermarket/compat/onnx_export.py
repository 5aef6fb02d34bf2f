"""mmdeploy's exporters on a current PyTorch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
import torchvision  # noqa: F401  # Imported during a trace, it would register its operators with rewritten functions.
from mmdeploy.utils import get_root_logger


@contextmanager
def exporting_by_trace() -> Iterator[None]:
    """``torch.onnx.export`` now defaults to dynamo, which passes the rewriters by, and mmdeploy cannot say otherwise.

    mmdeploy also warns of each of its rewriters whose function has left PyTorch or needs full mmcv, and the
    tracer of each shape that might get frozen, which parity finds out for certain.
    """
    logger = get_root_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with patch.object(torch.onnx, "export", partial(torch.onnx.export, dynamo=False)), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
