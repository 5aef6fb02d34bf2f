"""The files that a run starts from."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from mmengine.config import Config

from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.run_folder import LAST
from supermarket.errors import UserError
from supermarket.formats.paths import absolute

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingFile:
    """A checkpoint's absolute ``path``, and its ``contents`` without their tensors."""

    path: str
    contents: Checkpoint


@dataclass(frozen=True)
class Start:
    """Where a run's weights come from. Any of these may be ``None``.

    ``weights`` is the path that the config names, and ``resume_from`` that of the run's own last checkpoint. ``source``
    is the one of the two that gets loaded. ``old_model`` is the model to which the run adds products. ``load_from`` is
    the path under mmengine's key of that name, which serves as ``weights`` where the config has none.
    """

    weights: str | None = None
    resume_from: str | None = None
    source: StartingFile | None = None
    old_model: StartingFile | None = None
    load_from: str | None = None


def find_start(config: Config, work_dir: Path) -> Start:
    """Read the files that a training config names in ``weights``, or in mmengine's ``load_from`` and ``resume``."""
    load_from = _absolute_or_none(config.get("load_from"))
    weights = _absolute_or_none(config.weights) or load_from

    resume_from = None
    if config.get("resume") and (work_dir / LAST).exists():
        resume_from = str(work_dir / LAST)
    elif config.get("resume"):
        logger.info("%s does not exist yet, so the run starts from its first epoch.", work_dir / LAST)

    loaded = resume_from or weights
    source = _read(loaded) if loaded else None
    if "replay" not in config:
        return Start(weights, resume_from, source, load_from=load_from)
    if weights is None or config.data is None:
        raise UserError("Adding products needs the old model as --weights, and the new photos as --data.")
    old_model = _read(weights) if resume_from else source
    return Start(weights, resume_from, source, old_model, load_from)


def _absolute_or_none(path: str | Path | None) -> str | None:
    return None if path is None else str(absolute(str(path)))


def _read(path: str) -> StartingFile:
    return StartingFile(path, replace(read_checkpoint(path), state_dict={}, training=None))
