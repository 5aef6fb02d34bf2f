"""What all compression algorithms have in common."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from mmrazor.models.algorithms import BaseAlgorithm
from torch import Tensor, nn

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError


class Stage(BaseAlgorithm):
    """An mmrazor algorithm that changes a checkpoint once, in ``rewrite``, and then wraps its model while that trains.

    ``architecture`` is the network or its config.
    """

    # Whether the next stage gets the best epoch or the last.
    keeps_best_epoch = True

    def __init__(self, architecture: Any, **arguments: Any) -> None:
        super().__init__(architecture=architecture, module_inplace=True, **arguments)

    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        """Return the changed form of the ``checkpoint`` that ``architecture`` was built from. By default it stays.

        ``inputs`` are batches of normalised training photos, ``(batch, 3, height, width)`` RGB, for calibration.
        """
        return checkpoint

    def refuse_int8(self, action: str) -> None:
        """Raise a ``UserError`` if the model is quantized. ``action``, such as "Prune it", begins the advice."""
        if self.architecture.int8 is not None:
            raise UserError(f"The model is already quantized. {action} before quantizing, from its float checkpoint.")


class Deployed(nn.Module):
    """The part of a model that gets deployed, as tracers need it. Its layers keep their names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.parts = [
            name for name, _ in model.named_children() if name in ("backbone", "neck") or name.endswith("_head")
        ]
        for name in self.parts:
            self.add_module(name, getattr(model, name))

    def forward(self, x: Tensor) -> Any:
        """Return the head's outputs for normalised ``(batch, 3, height, width)`` images."""
        for name in self.parts:
            x = getattr(self, name)(x)
        return x


def number_in(name: str, value: Any, min_value: float, max_value: float) -> Any:
    """Return ``value`` if it is a number within the limits. Otherwise raise a ``UserError`` about ``name``."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and min_value <= value <= max_value):
        raise UserError(f"{name} must be a number from {min_value} to {max_value}, not {value!r}.")
    return value
