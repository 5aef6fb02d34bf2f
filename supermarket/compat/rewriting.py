"""mmdeploy's rewriters around PyTorch's tracers.

mmdeploy's own exporters cannot tell a current ``torch.onnx.export`` to trace, and take seconds to import.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from mmdeploy.core import FUNCTION_REWRITER, SYMBOLIC_REWRITER, RewriterContext, patch_model
from mmdeploy.core.rewriters import function_rewriter
from mmdeploy.utils import IR, Backend, get_root_logger
from mmengine.config import Config
from torch import nn

from supermarket.compat.traced_operators import exact_at_any_size
from supermarket.support.imports import undoing_import_effects

_NEED_NO_FUNCTION_REWRITTEN = ("torch.nn.", "supermarket.", "mmseg.models.backbones.resnet", "mmseg.models.utils.res_")
_UNUSED_NMS_SETTINGS = ("max_output_boxes_per_class", "iou_threshold", "score_threshold", "pre_top_k", "keep_top_k")


@contextmanager
def rewritten(
    model: nn.Module, backend: Backend, ir: IR, library_rewriters: str | None = None, **ir_config: Any
) -> Iterator[nn.Module]:
    """Give the model as mmdeploy would trace it. ``library_rewriters`` names a module with further rewriters.

    mmdeploy warns of each of its rewriters whose function has left PyTorch or needs full mmcv, and the
    tracer of each shape that might get frozen, which parity finds out for certain.
    """
    if library_rewriters:
        with undoing_import_effects():
            warnings.simplefilter("ignore")
            import_module(library_rewriters)
    config = Config(
        {
            "ir_config": {"type": ir.value, **ir_config},
            "backend_config": {"type": backend.value},
            "codebase_config": {"post_processing": dict.fromkeys(_UNUSED_NMS_SETTINGS, 0)},
        }
    )
    target = {"cfg": config, "backend": backend.value, "ir": ir}
    is_plain = all(type(part).__module__.startswith(_NEED_NO_FUNCTION_REWRITTEN) for part in model.modules())
    has_outside_rewriters = _has_outside_rewriters()
    with ExitStack() as stack:
        logger = get_root_logger()
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        patched = patch_model(model, **target)
        # Swapping functions searches every object in the process for other names of each, which takes seconds.
        # So it is left to models that may need it. The libraries' own rewriters call each other by their full names.
        if library_rewriters and not has_outside_rewriters:
            stack.enter_context(patch.object(function_rewriter, "_replace_all_obj"))
        if library_rewriters or has_outside_rewriters or not is_plain:
            import torchvision  # noqa: F401  # Imported mid-trace, it would register rewritten functions.

            opset = ir_config.get("opset_version", 11)
            stack.enter_context(RewriterContext(**target, opset=opset, onnx_custom_passes=None))
        if library_rewriters:
            stack.enter_context(exact_at_any_size(ir))
        with torch.no_grad():
            yield patched


def _has_outside_rewriters() -> bool:
    tables = (rewriter._registry._rewrite_records for rewriter in (FUNCTION_REWRITER, SYMBOLIC_REWRITER))
    records = (record for table in tables for records in table.values() for record in records)
    return not all(record["_object"].__module__.startswith("mmdeploy.") for record in records)
