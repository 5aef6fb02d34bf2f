"""Measuring a predictor's speed and memory."""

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


def _repeated(photos: Sequence[Photo], count: int) -> list[Photo]:
    return list(islice(cycle(photos), count))


def peak_memory_mb() -> float | None:
    """The most memory that this process has had resident so far, in MB, or ``None`` on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def time_predictor(predictor: Predictor[Any], photos: Sequence[Photo], runs: int) -> dict[str, Any]:
    """The figures that ``benchmark`` reports, from ``runs`` photos that are taken in turn from ``photos``.

    ``network_ms`` is the median time of the network alone. ``latency_ms`` has percentiles of one photo at a time, from
    file to result. ``photos_per_second`` overlaps reading, as ``predict`` does.
    """
    latency = _milliseconds(predictor.result_of, _repeated(photos, _WARM_UP_RUNS + runs))
    pixels = stack_rgb([next(iter(predictor.prepare(photos[0]).pixels))])
    network = _milliseconds(predictor.infer, [pixels] * (_WARM_UP_RUNS + runs))
    list(predictor.map(_repeated(photos, _WARM_UP_RUNS)))
    started = time.perf_counter()
    done = sum(1 for _ in predictor.map(_repeated(photos, runs)))
    return {
        "runs_on": predictor.runs_on,
        "input_wh": (pixels.shape[2], pixels.shape[1]),
        "runs": runs,
        "photos_per_second": done / (time.perf_counter() - started),
        "network_ms": statistics.median(network),
        "latency_ms": {f"p{rank}": float(np.percentile(latency, rank)) for rank in (50, 95, 99)},
        "peak_memory_mb": peak_memory_mb(),
    }
