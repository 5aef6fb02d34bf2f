"""Running a fresh export, as a program or in place. ``deploy`` judges what comes back."""

import pickle
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.runtime.backends import Runner
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.precision import best_seconds, default_threads
from supermarket.runtime.bundles.predictor import predictor_on
from supermarket.runtime.bundles.reference import Reference, raw_outputs
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.runtime.tasks import TASKS
from supermarket.support.memory import keep_freed_memory

_TIMED_RUNS = 9


@dataclass(frozen=True)
class TrialResult:
    """A model's raw ``outputs`` by name for each batch, its ``results`` for each photo, and its network's time."""

    outputs: list[dict[str, np.ndarray]]
    results: list[Any]
    milliseconds: float = 0


@dataclass(frozen=True)
class Trial:
    """A bundle to run with a back end's ``runner``, on ``batches`` of RGB bytes and on whole ``photos``."""

    bundle: Bundle
    runner: type[Runner]
    precision: str
    device: str
    batches: list[np.ndarray]
    photos: list[Path]

    def run(self) -> TrialResult:
        """Return the outputs and results, and the best time of the network on a photo of the usual size."""
        runner = RunnerPool(self.runner, self.bundle, self.precision, self.device, default_threads())
        seconds = best_seconds(runner, Reference.of(self.bundle).pixels, _TIMED_RUNS)
        outputs = [raw_outputs(self.bundle, runner(batch)) for batch in self.batches]
        without_tiles = replace(predictor_on(runner), tile=0)
        return TrialResult(outputs, list(without_tiles.map(self.photos)), 1000 * seconds)


def _run_from_file(exchange: Path) -> None:
    """Replace the file, which has the caller's ``sys.path`` and then a task and a trial, with the trial's result."""
    keep_freed_memory()
    with exchange.open("rb") as file:
        sys.path[:] = pickle.load(file)
        task, trial = pickle.load(file)
    TASKS.register(task)
    exchange.write_bytes(pickle.dumps(trial.run()))


if __name__ == "__main__":
    _run_from_file(Path(sys.argv[1]))
