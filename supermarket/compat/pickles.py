"""Opening pickles without running them. mmengine pickles objects beside its tensors, and loads files unchecked."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

_NUMPY_NAMES = (
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
)
# What the history of losses in a checkpoint of mmengine's is made of.
MMENGINE_NAMES = (*_NUMPY_NAMES, "builtins.getattr", "mmengine.logging.history_buffer.HistoryBuffer")


class Pickled:
    """The attributes of a pickled object, with none of its behaviour."""

    attributes: dict[str, Any]

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.attributes = state if isinstance(state, dict) else {}


def standing_in_for(names: Iterable[str]) -> AbstractContextManager[Any]:
    """Within the block, ``torch.load(weights_only=True)`` answers each of these dotted names with a ``Pickled``.

    What they name is neither imported nor called.
    """
    stand_ins = [(type(name.rpartition(".")[2], (Pickled,), {}), name) for name in names]
    return torch.serialization.safe_globals(stand_ins)  # type: ignore[arg-type]


@contextmanager
def loading_only_tensors() -> Iterator[None]:
    """Within the block, mmengine opens pretrained files, downloaded or local, without running anything in them."""
    with standing_in_for(MMENGINE_NAMES), patch.object(torch, "load", partial(_load_weights_only, torch.load)):
        yield


def _load_weights_only(load: Any, *arguments: Any, **settings: Any) -> Any:
    return load(*arguments, **{**settings, "weights_only": True})
