"""A bundle as a predictor."""

from dataclasses import replace
from typing import Any

from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.runtime.predictors.base import Predictor, ThreadedNetwork
from supermarket.runtime.tasks import task_named


def settings_of(bundle: Bundle) -> dict[str, Any]:
    """Return the arguments of a ``Predictor`` that a bundle decides, whatever its task."""
    return {
        "class_names": bundle.class_names,
        "img_size": bundle.img_size,
        "stride": bundle.stride,
        "input_wh": bundle.input_wh,
        "batch_size": bundle.batch_size,
        "trained_on": bundle.trained_on,
        "origin": bundle.source.get("origin", {}),
    }


def predictor_on(runners: RunnerPool) -> Predictor[Any]:
    """Return the predictor of the bundle that ``runners`` run, of the kind that its task has."""
    bundle = runners.bundle
    task = task_named(bundle.task)
    settings = settings_of(bundle)
    settings["runs_on"] = f"{bundle.backend} {runners.kind.version()}, {runners.precision}, {runners.device}"
    if runners.device == "cpu" and bundle.batch_size == 1 and runners.kind.runs_side_by_side:
        on_one_thread = task.bundle_predictor(bundle, replace(runners, threads=1), **settings)
        settings["threaded"] = ThreadedNetwork(runners.threads, on_one_thread.network)
    return task.bundle_predictor(bundle, runners, **settings)
