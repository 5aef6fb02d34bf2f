"""The checkpoint format: tensors and plain values that describe a whole model."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from mmengine.utils import apply_to

from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.letterbox import PAD_VALUE
from supermarket.runtime.processing.selection import BoxFilter
from supermarket.runtime.tasks import task_named
from supermarket.support.files import replacing
from supermarket.version import __version__

FORMAT = "supermarket"
FORMAT_VERSION = 1


@dataclass
class Checkpoint:
    """A trained model, as its file holds it.

    ``model`` is the config that builds the network, and ``state_dict`` has its weights. ``img_size`` is the longer side
    of its input in pixels, and ``conf`` a detector's confidence threshold. ``training`` is what a run needs to resume.
    ``origin`` has the ``run``, ``git_commit`` and ``data_fingerprint`` that made it. ``recipe`` says how it was
    trained, as ``engine.config.recipe`` describes; an official file has none.
    """

    model: dict[str, Any]
    state_dict: dict[str, torch.Tensor]
    class_names: tuple[str, ...]
    img_size: int
    conf: float = BoxFilter.conf
    trained_on: TrainingData = field(default_factory=TrainingData)
    epoch: int = 0
    training: dict[str, Any] | None = field(default=None, repr=False)
    origin: dict[str, str] = field(default_factory=dict)
    recipe: dict[str, Any] | None = field(default=None, repr=False)

    def save(self, path: str | Path) -> None:
        """Write the file in one step. Raises a ``UserError`` if it would hold more than tensors and plain values.

        Tensors are stored for the CPU, so that a plain ``torch.load`` opens the file on any machine.
        """
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "task": training_task_of(self.model).task.name,
            "class_names": list(self.class_names),
            "model": self.model,
            "state_dict": self.state_dict,
            "preprocessing": {"img_size": self.img_size, "channel_order": "RGB", "pad_value": PAD_VALUE},
            "conf": self.conf,
            "data": self.trained_on.to_dict(),
            "photo_digests": self.trained_on.photo_digests,
            "epoch": self.epoch,
            "training": self.training,
            "origin": self.origin,
            "recipe": self.recipe,
        }
        # In memory first, as PyTorch turns a full disk into an error that does not name it.
        encoded = io.BytesIO()
        torch.save(apply_to(stored, torch.is_tensor, torch.Tensor.cpu), encoded)
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(encoded.getbuffer())
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(scratch)
            if foreign:
                raise UserError(
                    f"{path} can hold only tensors and plain values, but a hook or config adds {foreign[0]}."
                )

    @classmethod
    def from_stored(cls, stored: dict[str, Any], path: Path) -> "Checkpoint":
        """Return the checkpoint in ``stored``, which is what was loaded from the file ``path``.

        Raises a ``UserError`` if its format is newer than this release's, or if its task is unknown.
        """
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {stored['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade supermarket."
            )
        task_named(str(stored["task"]))  # Refuses the model of a task that is not installed.
        return cls(
            model=dict(stored["model"]),
            state_dict=dict(stored["state_dict"]),
            class_names=tuple(stored["class_names"]),
            img_size=stored["preprocessing"]["img_size"],
            conf=stored["conf"],
            trained_on=TrainingData(**stored["data"], photo_digests=str(stored.get("photo_digests", ""))),
            epoch=stored["epoch"],
            training=stored["training"],
            origin={str(key): str(value) for key, value in stored.get("origin", {}).items()},
            recipe=None if stored.get("recipe") is None else dict(stored["recipe"]),
        )
