"""Running a fresh export, as a program or in place. ``deploy`` judges what comes back."""

import pickle
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.runtime.backends import runner_class
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.precision import default_threads
from supermarket.runtime.bundles.predictor import predictor_on
from supermarket.runtime.bundles.reference import Reference, raw_outputs
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.support.memory import keep_freed_memory

_TIMED_RUNS = 9


@dataclass(frozen=True)
class TrialResult:
    """A model's raw outputs for some batches, and its results for some photos."""

    outputs: list[dict[str, np.ndarray]]
    results: list[Any]
    milliseconds: float = 0


@dataclass(frozen=True)
class Trial:
    bundle: Bundle
    backend: str
    precision: str
    device: str
    batches: list[np.ndarray]
    photos: list[Path]

    def run(self) -> TrialResult:
        runner = RunnerPool(runner_class(self.backend), self.bundle, self.precision, self.device, default_threads())
        usual, seconds = Reference.of(self.bundle).pixels, []
        for _ in range(_TIMED_RUNS):
            started = time.perf_counter()
            runner(usual)
            seconds.append(time.perf_counter() - started)
        outputs = [raw_outputs(self.bundle, runner(batch)) for batch in self.batches]
        return TrialResult(outputs, list(replace(predictor_on(runner), tile=0).map(self.photos)), 1000 * min(seconds))


if __name__ == "__main__":
    keep_freed_memory()
    exchange = Path(sys.argv[1])
    exchange.write_bytes(pickle.dumps(pickle.loads(exchange.read_bytes()).run()))
