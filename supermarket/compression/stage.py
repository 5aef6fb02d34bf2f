"""What all compression algorithms have in common."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from mmrazor.models.algorithms import BaseAlgorithm
from torch import Tensor, nn

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError


class Stage(BaseAlgorithm):
    """Changes a checkpoint once, in ``rewrite``, and then wraps its model while that trains."""

    # Whether the next stage gets the best epoch or the last.
    keeps_best_epoch = True

    def __init__(self, architecture: Any, **arguments: Any) -> None:
        super().__init__(architecture=architecture, module_inplace=True, **arguments)

    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        """``checkpoint`` is the one that ``architecture`` was built from. ``inputs`` are normalised training photos."""
        return checkpoint

    def refuse_int8(self, action: str) -> None:
        if self.architecture.int8 is not None:
            raise UserError(f"The model is already quantized. {action} before quantizing, from its float checkpoint.")


class Deployed(nn.Module):
    """The part of a model that gets deployed, as tracers need it. Its layers keep their names."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.parts = [name for name in ("backbone", "neck", "bbox_head", "decode_head") if hasattr(model, name)]
        for name in self.parts:
            self.add_module(name, getattr(model, name))

    def forward(self, x: Tensor) -> Any:
        for name in self.parts:
            x = getattr(self, name)(x)
        return x


def number_in(name: str, value: Any, least: float, most: float) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise UserError(f"{name} must be a number from {least} to {most}, not {value!r}.")
    return value
