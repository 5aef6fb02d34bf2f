"""How fast, how hungry and how large a model is."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.photos import Photo
from supermarket.runtime.processing.letterbox import stack_rgb

_WARM_UP_RUNS = 5


def _milliseconds(work: Callable[[Any], object], items: Iterable[Any]) -> list[float]:
    times = []
    for item in items:
        started = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - started))
    return times[_WARM_UP_RUNS:]


def peak_memory_mb() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def time_predictor(predictor: Predictor[Any], photos: Sequence[Photo], runs: int) -> dict[str, Any]:
    """Latency takes one photo at a time, from file to result. Throughput overlaps reading, as ``predict`` does."""
    latency = _milliseconds(predictor.result_of, islice(cycle(photos), _WARM_UP_RUNS + runs))
    pixels = stack_rgb([next(iter(predictor.prepare(photos[0]).pixels))])
    network = _milliseconds(predictor.infer, [pixels] * (_WARM_UP_RUNS + runs))
    list(predictor.map(islice(cycle(photos), _WARM_UP_RUNS)))
    started = time.perf_counter()
    done = sum(1 for _ in predictor.map(islice(cycle(photos), runs)))
    return {
        "runs_on": predictor.runs_on,
        "input_wh": pixels.shape[2:0:-1],
        "runs": runs,
        "photos_per_second": done / (time.perf_counter() - started),
        "network_ms": statistics.median(network),
        "latency_ms": {f"p{rank}": float(np.percentile(latency, rank)) for rank in (50, 95, 99)},
        "peak_memory_mb": peak_memory_mb(),
    }
