"""Copying a work dir to MLflow from a process of its own, which can fail or hang without harm to the run.

mmengine's ``MLflowVisBackend`` logs from within the training loop, so a server's outage stops the run, and it sends the
config with its secrets.
"""

import csv
import importlib.util
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.tracking.redaction import shown_value, without_secrets
from supermarket.tracking.run_record import RUN_RECORD, read_record
from supermarket.tracking.store import RUN_TAG, Store, opened_store, store_name

logger = logging.getLogger(__name__)
# Only what is named here is sent: a work dir also holds pictures of the store, and may hold a user's own files.
_CHARTS = ("plots/pr_curves.png", "plots/confusion_matrix.png")
_RESULTS = {
    "train": ("best.pth", "last.pth", "metrics.json", "history.csv", "new_products.json", "plots/curves.png"),
    "compress": ("best.pth", "last.pth", "metrics.json", "report.json", "bundle_metrics.json", "plots/compression.png"),
}
# These can quote the config, and are sent without its secrets.
_TEXTS = {
    "train": (RUN_RECORD, "resolved_config.py", "options.json", "train.log"),
    "compress": (RUN_RECORD, "resolved_config.py", "compress.log"),
}
_SECONDS_BETWEEN_COPIES = 15
_MAX_SECONDS_TO_FINISH = 300


class Sender:
    """Follows the run in ``work_dir`` until ``finish``. It does nothing without MLflow, or with tracking off."""

    def __init__(self, work_dir: Path) -> None:
        self._work_dir = work_dir
        self._process: subprocess.Popen[str] | None = None
        is_off = os.environ.get("SUPERMARKET_TRACKING", "").lower() == "off"
        if is_off or importlib.util.find_spec("mlflow") is None:
            return
        # With the same sys.path, it imports this copy of the package.
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import follow; follow(sys.argv[1])"
        self._process = subprocess.Popen(
            [sys.executable, "-c", program, work_dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # So it outlives Ctrl-C for long enough to mark the run.
        )

    def finish(self, status: str) -> None:
        """Wait until the files are sent and the run is marked with MLflow's ``status``, such as "FINISHED".

        A failure is only a warning, and a second call does nothing.
        """
        process = self._process
        if process is None:
            return
        self._process = None
        try:
            output, _ = process.communicate(f"{status}\n", timeout=_MAX_SECONDS_TO_FINISH)
            cause = output.strip()
        except subprocess.TimeoutExpired:
            process.kill()
            output, _ = process.communicate()
            cause = f"{output}MLflow at {store_name()} took over {_MAX_SECONDS_TO_FINISH} s."
        if process.returncode:
            logger.warning(
                "The run is not tracked in full. %s\nTo try again: supermarket versions log %s", cause, self._work_dir
            )
        else:
            logger.info("Tracked in MLflow at %s.", store_name())


@contextmanager
def sending(work_dir: Path) -> Iterator[None]:
    """Send the run in ``work_dir`` during the block, and mark it as finished or, if the block raises, as failed."""
    sender = Sender(work_dir)
    status = "FAILED"
    try:
        yield
        status = "FINISHED"
    finally:
        sender.finish(status)


def follow(work_dir: str) -> None:
    """The sending process: copy the run's progress now and then, and all of it once the run has ended.

    A line on its input is the run's status. If the input ends without one, the run was killed.
    """
    ended = threading.Event()
    status = ""

    def wait_for_status() -> None:
        nonlocal status
        status = sys.stdin.readline().strip()
        ended.set()

    threading.Thread(target=wait_for_status, daemon=True).start()
    run = read_record(Path(work_dir))["origin"]["run"]
    while True:
        with suppress(UserError, OSError), opened_store() as store:
            _copy_progress(store, Path(work_dir))
        if ended.wait(_SECONDS_BETWEEN_COPIES):
            break
    try:
        with opened_store() as store:
            if status:
                copy_run(store, Path(work_dir), status)
            elif killed := store.run_tagged(run):  # Another run may have the work dir by now.
                store.client.set_terminated(killed.info.run_id, "KILLED")
    except (UserError, OSError) as error:
        print(error)
        sys.exit(1)


def copy_run(store: Store, work_dir: Path, status: str = "FINISHED") -> str:
    """Bring the run's copy up to date, files included, and return MLflow's id for it."""
    run_id = _copy_progress(store, work_dir)
    if (work_dir / "metrics.json").exists():
        final = json.loads((work_dir / "metrics.json").read_bytes())
        figures = {f"best/{name}": value for name, value in final.items() if isinstance(value, int | float)}
        _log_metrics(store, run_id, {0: figures})
    _copy_files(store, run_id, work_dir)
    store.client.set_terminated(run_id, status)
    return run_id


def _copy_files(store: Store, run_id: str, work_dir: Path) -> None:
    command = read_record(work_dir)["command"]
    for name in (*_RESULTS[command], *_CHARTS):
        if (work_dir / name).is_file():
            store.client.log_artifact(run_id, work_dir / name, os.path.dirname(name) or None)
    for name in _TEXTS[command]:
        if (work_dir / name).is_file():
            text = (work_dir / name).read_text(encoding="utf-8", errors="backslashreplace")
            store.client.log_text(run_id, without_secrets(text), name)


def _copy_progress(store: Store, work_dir: Path) -> str:
    """Send the tags, parameters and epochs' metrics that the store lacks, and return MLflow's id for the run.

    It thus catches up after an outage or a resume.
    """
    from mlflow.entities import Param, RunTag

    record = read_record(work_dir)
    origin = dict(record["origin"])
    tags = {RUN_TAG: origin.pop("run"), "command": record["command"], "work_dir": str(work_dir), **origin}
    tags["mlflow.source.git.commit"] = origin["git_commit"]
    run = store.run_tagged(tags[RUN_TAG])
    if run is None:
        run = store.client.create_run(store.experiment, tags=tags, run_name=work_dir.name)
    params = {_key(name): shown_value(name, value) for name, value in record["params"].items()}
    for name, value in params.items():
        # MLflow never changes a parameter, and a resumed run can.
        if name in run.data.params and run.data.params[name] != value:
            tags[f"resumed.{name}"] = value
    store.client.log_batch(
        run.info.run_id,
        params=[Param(name, value) for name, value in params.items() if name not in run.data.params],
        tags=[RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value],
    )
    if (work_dir / "history.csv").exists():
        with (work_dir / "history.csv").open(newline="", encoding="utf-8") as file:
            rows = [{name: float(value) for name, value in row.items() if value} for row in csv.DictReader(file)]
        last_sent = run.data.metrics.get("epoch", 0)
        unsent = {int(row["epoch"]): row for row in rows if row["epoch"] > last_sent}
        _log_metrics(store, run.info.run_id, unsent)
    return run.info.run_id


def _log_metrics(store: Store, run_id: str, by_step: dict[int, dict[str, Any]]) -> None:
    from mlflow.entities import Metric

    now = round(1000 * time.time())
    metrics = [Metric(_key(name), value, now, step) for step, row in by_step.items() for name, value in row.items()]
    store.client.log_batch(run_id, metrics)


def _key(name: str) -> str:
    """``name``, with an underscore for each character that MLflow refuses in a parameter's or a metric's name."""
    return re.sub(r"[^\w. /-]|(?<=[/.])[/.]|/$", "_", name)
