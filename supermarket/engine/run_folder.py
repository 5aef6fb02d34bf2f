"""The files of a run's work dir."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.output import claim, new_earlier_run
from supermarket.support.files import guard_of
from supermarket.tracking.run_record import RUN_RECORD

BEST = "best.pth"
LAST = "last.pth"
METRICS = "metrics.json"
HISTORY = "history.csv"
LOG = "train.log"
PLOTS = "plots"
RESOLVED_CONFIG = "resolved_config.py"
OPTIONS = "options.json"
COMBINED_DATA = "combined_data"
NEW_PRODUCTS = "new_products.json"
# `last.pth` moves first: after a kill part-way, `--resume` must not carry on a run whose other files have gone.
RUN_FILES = (LAST, RUN_RECORD, NEW_PRODUCTS, METRICS, HISTORY, LOG, PLOTS, RESOLVED_CONFIG, OPTIONS, BEST)


def work_dir_of(config: Config) -> Path:
    """Return a config's ``work_dir`` as an absolute path, by default ``work_dirs/CONFIG_NAME``."""
    default = Path("work_dirs", Path(config.filename or "run").stem)
    return absolute(str(config.get("work_dir") or default))


def set_earlier_run_aside(work_dir: Path) -> Path | None:
    """Move an earlier run's files into a new ``earlier_runs/N``, and return that folder, or else ``None``."""
    has_checkpoint = (work_dir / BEST).exists() or (work_dir / LAST).exists()
    return move_aside(work_dir) if has_checkpoint else None


def move_aside(work_dir: Path, more: Sequence[Path] = ()) -> Path:
    """Move a run's files, and ``more`` paths of its work dir, into a new ``earlier_runs/N``. Returns that folder."""
    folder = new_earlier_run(work_dir)
    for path in [*(work_dir / name for name in RUN_FILES), *more]:
        if path.exists():
            moved = folder / path.relative_to(work_dir)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)
    return folder


def saved_options(work_dir: Path) -> dict[str, Any]:
    """Return the options that the run in ``work_dir`` was started with, by dotted key, if there is a run."""
    path = work_dir / OPTIONS
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and give --resume the run's other options again.") from error


@contextmanager
def holding_work_dir(
    work_dir: Path, command: str, names: Sequence[str] = RUN_FILES, data: Sequence[Any] = ()
) -> Iterator[None]:
    """Lock a work dir and list what is written there. ``data`` has the paths of the run's datasets, or ``None``.

    Where there is no earlier run, none of ``names`` may be someone else's. An earlier run's files are moved or copied
    to ``earlier_runs`` when their turn comes.
    """
    # A stage or a trial lies in a work dir that is already held. The process group may not have started yet.
    if guard_of(work_dir) or os.environ.get("RANK", "0") != "0":
        yield
        return
    inputs = [absolute(str(path)) for path in data if path]
    with claim(work_dir, command, names, inputs=inputs, option="--work-dir") as output, output.in_place():
        if not (work_dir / RESOLVED_CONFIG).exists():
            output.require_own()
        yield
