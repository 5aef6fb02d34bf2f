"""Proving that an export behaves as its checkpoint does."""

import logging
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.deploy.backends import converter_of
from supermarket.deploy.graph import torch_outputs
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.inference import model_predictor
from supermarket.errors import UserError
from supermarket.models import Network
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.precision import default_threads, machine_of
from supermarket.runtime.bundles.predictor import predictor_on, settings_of
from supermarket.runtime.bundles.reference import allowed_error, relative_error
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.runtime.bundles.trial import Trial, TrialResult
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.processing.letterbox import stack_rgb
from supermarket.runtime.tasks import TASKS, task_named

logger = logging.getLogger(__name__)
_RAW_PHOTOS = 3


def check_parity(
    network: Network, checkpoint: Checkpoint, bundle: Bundle, photos: list[Path], device: str
) -> dict[str, Any]:
    """Run a fresh bundle in each precision, compare it with ``network``, and return the ``parity`` of ``bundle.json``.

    Raises a ``UserError`` if the first precision fails. A shorter one that fails is recorded, and never chosen.
    """
    backend, device = where_to_run(bundle.backend, device)
    if backend != bundle.backend:
        logger.info(
            "%s cannot run here, so its files are checked under %s, and again on the device.", bundle.backend, backend
        )
    runner = BACKENDS.get(backend)
    precisions = BACKENDS.get(bundle.backend).precisions_for(bundle, device)

    predictor = predictor_like(bundle, network, checkpoint)
    batches = [stack_rgb(list(predictor.prepare(photo).pixels)) for photo in photos[:_RAW_PHOTOS]]
    if not bundle.input_wh:  # A converter can freeze a shape without saying so.
        batches.append(np.ascontiguousarray(batches[0].swapaxes(1, 2)[:, :, : 2 * bundle.stride]))
    if bundle.batch_size > 1:
        batches.append(np.concatenate([batches[0], batches[0][:, ::-1]]))
    expected = TrialResult(torch_outputs(network, bundle, batches), list(predictor.map(photos)))

    verdicts = {}
    for precision in precisions:
        verdict = _verdict(Trial(bundle, runner, precision, device, batches, photos), expected)
        if precision == precisions[0] and not verdict["passed"]:
            raise UserError(f"The {bundle.backend} export does not match the checkpoint: {verdict['fault']}.")
        verdicts[precision] = verdict
    milliseconds = {name: verdict["milliseconds"] for name, verdict in verdicts.items() if verdict["passed"]}
    return {
        "run_by": f"{backend} {runner.version()}",
        "machine": machine_of(runner, device),
        "fastest": min(milliseconds, key=lambda name: milliseconds[name]),
        "precisions": verdicts,
    }


def predictor_like(bundle: Bundle, network: Network, checkpoint: Checkpoint) -> Predictor[Any]:
    """Return a predictor that runs ``network`` in PyTorch with a bundle's sizes and thresholds.

    It cuts no tiles: a rounding could make the two sides choose different ones, which would say nothing of the export.
    """
    settings = settings_of(bundle)
    if bundle.box_filter:
        settings["box_filter"] = bundle.box_filter
    return model_predictor(network, checkpoint, tile=0, **settings)


def checked_predictor(bundle: Bundle, device: str) -> Predictor[Any]:
    """Return a fresh bundle as a predictor, on the back end and in the fastest precision that passed parity."""
    backend, device = where_to_run(bundle.backend, device)
    return predictor_on(RunnerPool(BACKENDS.get(backend), bundle, bundle.parity["fastest"], device, default_threads()))


def where_to_run(backend: str, device: str) -> tuple[str, str]:
    """Return the back end and the device that check an export here: the export's own, or else its stand-in."""
    try:
        return backend, BACKENDS.get(backend).device_for(device)
    except UserError:
        stand_in = converter_of(backend).stand_in
        if stand_in is None or device not in ("auto", "cpu"):
            raise
        return stand_in, "cpu"


def _run(trial: Trial) -> TrialResult:
    if not converter_of(trial.runner.name).is_tried_apart:
        return trial.run()
    exchange = trial.bundle.folder / "trial.pickle"
    # The other process must find the modules of a task or back end from outside the package.
    exchange.write_bytes(pickle.dumps(sys.path) + pickle.dumps((TASKS.get(trial.bundle.task), trial)))
    command = [sys.executable, "-m", Trial.__module__, str(exchange)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = [line for line in done.stderr.strip().splitlines() if "Traceback" not in line]
        first_and_last = [line for line in dict.fromkeys(lines[:1] + lines[-1:]) if not line.startswith(" ")]
        said = " ".join(first_and_last)
        raise UserError(f"{trial.runner.name} fails to run it, with exit code {done.returncode} ({said})")
    return pickle.loads(exchange.read_bytes())


def _verdict(trial: Trial, expected: TrialResult) -> dict[str, Any]:
    """One precision's entry in ``bundle.json``."""
    try:
        found = _run(trial)
    except UserError as error:
        return {"passed": False, "fault": str(error)}

    faults = []
    errors: dict[str, float | None] = {}
    allowed = allowed_error(trial.bundle, trial.precision)
    batches = list(zip(found.outputs, expected.outputs, strict=True))
    for name in expected.outputs[0]:
        errors[name] = off_by = max(relative_error(ours[name], theirs[name]) for ours, theirs in batches)
        if not np.isfinite(off_by):
            errors[name] = None
            faults.append(f"the output {name} has another shape, or values that are not finite")
        elif off_by > allowed:
            faults.append(f"the output {name} is off by {off_by:.2%} of its spread, and {allowed:.1%} is allowed")

    agreement = task_named(trial.bundle.task).agreement(found.results, expected.results, trial.bundle)
    for name, minimum in agreement.minimums.items():
        if agreement.figures.get(name, minimum) < minimum:
            faults.append(f"{name} is {agreement.figures[name]:.4f}, and {minimum} is needed")

    verdict = {"passed": not faults, "output_error": errors, **agreement.figures, "summary": agreement.summary}
    verdict["milliseconds"] = round(found.milliseconds, 2)
    if faults:
        verdict["fault"] = faults[0]
    return verdict
