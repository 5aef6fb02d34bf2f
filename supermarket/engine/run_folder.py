"""The files of a run's work dir."""

import json
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.config import Config

from supermarket.errors import UserError
from supermarket.formats.paths import absolute

BEST, LAST = "best.pth", "last.pth"
METRICS, HISTORY, LOG, PLOTS = "metrics.json", "history.csv", "train.log", "plots"
RESOLVED_CONFIG, OPTIONS = "resolved_config.py", "options.json"
# `last.pth` moves first: after a kill part-way, `--resume` must not carry on a run whose other files have gone.
_RUN_FILES = (LAST, METRICS, HISTORY, LOG, PLOTS, RESOLVED_CONFIG, OPTIONS, BEST)


def work_dir_of(config: Config) -> Path:
    return absolute(str(config.get("work_dir") or Path("work_dirs", Path(config.filename or "run").stem)))


def set_earlier_run_aside(work_dir: Path) -> Path | None:
    """Move an earlier run's files into a new ``earlier_runs/N``, and return that folder."""
    if not any((work_dir / name).exists() for name in (BEST, LAST)):
        return None
    folder = next(path for number in count(1) if not (path := work_dir / "earlier_runs" / str(number)).exists())
    folder.mkdir(parents=True)
    for name in _RUN_FILES:
        if (work_dir / name).exists():
            (work_dir / name).rename(folder / name)
    return folder


def saved_options(work_dir: Path) -> dict[str, Any]:
    """The command-line settings that the run in ``work_dir`` was started with."""
    path = work_dir / OPTIONS
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and give --resume the run's other options again.") from error
