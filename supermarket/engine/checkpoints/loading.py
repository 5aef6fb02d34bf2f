"""Opening a model file."""

from os import PathLike
from pathlib import Path
from typing import Any

from mmengine.registry import DefaultScope

from supermarket.engine.checkpoints.checkpoint import FORMAT, Checkpoint
from supermarket.engine.checkpoints.description import check_description
from supermarket.engine.checkpoints.mmengine_files import convert_mmengine_file, is_mmengine_file
from supermarket.engine.checkpoints.official import convert_official, is_official
from supermarket.engine.checkpoints.unpickling import read_tensors_and_values
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.models import Network
from supermarket.registry import MODELS, SCOPE


def read_checkpoint(location: str | PathLike[str]) -> Checkpoint:
    """Read a supermarket checkpoint, an official YOLOv5 file or a checkpoint of mmengine's. No code in it runs.

    Raises a ``UserError`` for any other file, and for one that is damaged.
    """
    path = absolute(location)
    stored = read_tensors_and_values(path)
    try:
        if isinstance(stored, dict) and stored.get("format") == FORMAT:
            checkpoint = Checkpoint.from_stored(stored, path)
        elif isinstance(stored, dict) and is_official(stored):
            checkpoint = convert_official(stored, path)
        elif isinstance(stored, dict) and is_mmengine_file(stored):
            checkpoint = convert_mmengine_file(stored, path)
        else:
            raise UserError(
                f"{path} is neither a supermarket checkpoint nor a file from ultralytics/yolov5 or mmengine."
            )
        check_description(checkpoint.model, path)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} is damaged or incomplete ({type(error).__name__}: {error}).") from error
    return checkpoint


def build_network(description: dict[str, Any]) -> Network:
    """Return the network of a description or a config's ``model``, with new weights."""
    with DefaultScope.overwrite_default_scope(SCOPE):
        return MODELS.build(description)


def build_model(checkpoint: Checkpoint, path: str | Path) -> Network:
    """Return a checkpoint's network with its weights, in evaluation mode. ``path`` names the file in errors."""
    if not checkpoint.model.get(training_task_of(checkpoint.model).head):
        raise UserError(
            f"{path} is from mmengine, and holds only weights. Start a run from it: give it as --weights to "
            "`supermarket train`, with a config that inherits the one it was trained with."
        )
    try:
        model = build_network(checkpoint.model)
        model.load_state_dict(checkpoint.state_dict)
        if getattr(model, training_task_of(checkpoint.model).head).num_classes != len(checkpoint.class_names):
            raise ValueError("its head and its class names differ in number")
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} does not fit the model that it describes: {cause}") from error
    return model.eval()
