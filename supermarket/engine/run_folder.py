"""The files of a run's work dir."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.config import Config
from mmengine.dist import is_main_process

from supermarket.errors import UserError
from supermarket.formats.paths import absolute
from supermarket.tracking.run_record import RUN_RECORD

BEST, LAST = "best.pth", "last.pth"
METRICS, HISTORY, LOG, PLOTS = "metrics.json", "history.csv", "train.log", "plots"
RESOLVED_CONFIG, OPTIONS = "resolved_config.py", "options.json"
COMBINED_DATA, NEW_PRODUCTS = "combined_data", "new_products.json"
# `last.pth` moves first: after a kill part-way, `--resume` must not carry on a run whose other files have gone.
_RUN_FILES = (LAST, RUN_RECORD, NEW_PRODUCTS, METRICS, HISTORY, LOG, PLOTS, RESOLVED_CONFIG, OPTIONS, BEST)


def work_dir_of(config: Config) -> Path:
    return absolute(str(config.get("work_dir") or Path("work_dirs", Path(config.filename or "run").stem)))


def set_earlier_run_aside(work_dir: Path) -> Path | None:
    """Move an earlier run's files into a new ``earlier_runs/N``, and return that folder."""
    return move_aside(work_dir) if any((work_dir / name).exists() for name in (BEST, LAST)) else None


def move_aside(work_dir: Path, more: Sequence[Path] = ()) -> Path:
    folder = next(path for number in count(1) if not (path := work_dir / "earlier_runs" / str(number)).exists())
    for path in [*(work_dir / name for name in _RUN_FILES), *more]:
        if path.exists():
            moved = folder / path.relative_to(work_dir)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.rename(moved)
    return folder


def saved_options(work_dir: Path) -> dict[str, Any]:
    """The command-line settings that the run in ``work_dir`` was started with."""
    path = work_dir / OPTIONS
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and give --resume the run's other options again.") from error


@contextmanager
def only_run_in(work_dir: Path) -> Iterator[None]:
    lock = FileLock(work_dir / ".lock", timeout=0)
    try:
        if is_main_process():
            lock.acquire()
    except Timeout:
        raise UserError(f"Another run is training in {work_dir}. Wait for it, or choose another --work-dir.") from None
    try:
        yield
    finally:
        lock.release()
