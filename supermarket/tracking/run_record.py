"""``run.json``: what a run is and where it came from. It is written with or without MLflow."""

import contextlib
import json
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from supermarket.support.files import write_json

RUN_RECORD = "run.json"


class RunRecord(TypedDict):
    """The contents of ``run.json``.

    ``command`` is "train" or "compress". ``origin`` has the ``run``'s id, its ``git_commit`` and ``data_fingerprint``.
    """

    command: str
    origin: dict[str, str]
    params: dict[str, str]


def record_run(work_dir: Path, command: str, params: Mapping[str, Any], data_fingerprint: str) -> dict[str, str]:
    """Write the record, and return the ``origin`` that the run's models carry. A resumed run keeps its id.

    Of ``params``, only single values are kept. The resolved config has the rest.
    """
    run = uuid.uuid4().hex
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        run = read_record(work_dir)["origin"]["run"]
    origin = {"run": run, "git_commit": _git_commit(), "data_fingerprint": data_fingerprint}
    plain = {key: str(value) for key, value in params.items() if isinstance(value, str | int | float | Path)}
    write_json(work_dir / RUN_RECORD, RunRecord(command=command, origin=origin, params=plain))
    return origin


def read_record(work_dir: Path) -> RunRecord:
    """The record of the run in ``work_dir``. Raises ``OSError`` if there is none."""
    return json.loads((work_dir / RUN_RECORD).read_bytes())


def _git_commit() -> str:
    """The current folder's commit, with ``-dirty`` after uncommitted changes. Empty outside a repository."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return ""
