"""What hooks ask of a Runner."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.runner import Runner


def network_of(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def class_names_of(runner: Runner) -> tuple[str, ...]:
    return tuple(runner.train_dataloader.dataset.metainfo["classes"])
