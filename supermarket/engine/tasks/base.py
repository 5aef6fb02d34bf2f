"""What every task provides for training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor

from supermarket.compat.tf32 import without_tf32
from supermarket.errors import UserError, did_you_mean
from supermarket.formats.dataset import ALL, Dataset, no_boxes_message
from supermarket.formats.names import class_list
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.tasks import TASKS, Task, task_named
from supermarket.support.plugins import imported


@dataclass(frozen=True)
class ClassChoice:
    """The classes that a dataset has ``offered``, and those that a run has ``chosen``, in the head's order."""

    offered: tuple[str, ...]
    chosen: tuple[str, ...]


class TrainingTask(ABC):
    """Completes a task's configs, and turns its networks into predictors and bundles.

    ``head`` is the key of a model's config that has ``num_classes``; a model belongs to the task whose key it has.
    ``default_config`` is the training config that ``compress`` starts from. ``task`` is the half without torch.
    """

    head: ClassVar[str]
    default_config: ClassVar[str]

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def predictor(self, network: Any, conf: float, **settings: Any) -> Predictor[Any]:
        """Return a predictor that runs ``network`` in PyTorch.

        ``conf`` is the checkpoint's confidence threshold, and ``settings`` are for the predictor's constructor.
        """

    @abstractmethod
    def bundle_settings(self, network: Any, conf: float, config: Config) -> dict[str, Any]:
        """Return the ``Bundle`` fields that the task decides under a deploy ``config``: at least its ``outputs``."""

    def choose_classes(self, dataset: Dataset, config: Config) -> ClassChoice:
        """Return the classes that a training ``config`` learns from ``dataset``: its ``class_names``, or else all."""
        return ClassChoice(tuple(dataset.class_names), self.listed_classes(config, dataset, dataset.class_names))

    def follow_weights(self, model: dict[str, Any], source: Mapping[str, Any], path: str) -> dict[str, Any]:
        """Return the config ``model``, adapted to start from the weights ``path``, which ``source`` describes."""
        return model

    def defaults_from_weights(self, model: Mapping[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
        """Return values by dotted key of ``model``, for keys that it leaves ``None``, from the weights' ``source``."""
        return {}

    def from_scratch_message(self, model: Mapping[str, Any]) -> str:
        """Return what a run says when it is given no weights."""
        return "Training starts without pretrained weights."

    def compression_batch_size(self, img_size: int) -> int:
        """Return the batch size with which ``compress`` trains by default."""
        return 16

    def require_all_classes_shown(
        self, class_names: Sequence[str], trained_on: TrainingData, dataset: Dataset, path: Path
    ) -> None:
        """Raise a ``UserError`` if training the model ``path`` on ``dataset`` would make it forget classes."""
        return

    def listed_classes(
        self, config: Config, dataset: Dataset, offered: Sequence[str], also_allowed: Sequence[str] = ()
    ) -> tuple[str, ...]:
        """Return the config's ``class_names``, or else all that are ``offered``. Refuses a name that the data lacks."""
        if not offered:
            raise UserError(no_boxes_message(dataset.split(ALL), dataset))
        listed = config.class_names or offered
        if not isinstance(listed, list | tuple):
            listed = [listed]
        names = class_list(map(str, listed), "class_names")
        for name in names:
            if name not in offered and name not in also_allowed:
                raise UserError(f"class_names lists {name!r}, which {dataset.path} lacks.{did_you_mean(name, offered)}")
        return tuple(names)

    @torch.inference_mode()
    def run(self, network: Any, method: Any, pixels: np.ndarray, *arguments: Any) -> Any:
        """Call a ``method`` of ``network`` on ``(batch, height, width, 3)`` RGB bytes, normalised, in full float32."""
        inputs: Tensor = network.data_preprocessor.normalise(torch.from_numpy(pixels))
        with nullcontext() if inputs.is_cpu else without_tf32():
            return method(inputs, *arguments)


def training_task_of(model: Mapping[str, Any]) -> TrainingTask:
    """Return the task of a model's config or description. Raises a ``UserError`` if it has no task's head."""
    heads = []
    for name in TASKS:
        task = task_named(name)
        training = imported(task.training)
        if training.head in model:
            return training(task)
        heads.append(training.head)
    raise UserError(f"The model {model.get('type')} has no {' and no '.join(heads)}, so its task is unknown.")
