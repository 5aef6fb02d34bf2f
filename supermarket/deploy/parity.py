"""Proving that an export behaves as its checkpoint does."""

import logging
import pickle
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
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
from supermarket.runtime.tasks import TASKS, Agreement, task_named

logger = logging.getLogger(__name__)
# Raw outputs are compared on this many photos, and final results on all.
_RAW_PHOTOS = 3


@dataclass(frozen=True)
class Verdict:
    """How an export did in one precision. ``fault`` is the first thing that was wrong, or ``None`` if it passed.

    ``output_errors`` has each raw output's ``relative_error``, or ``None`` where that is not finite. ``agreement``
    compares the final results, and ``milliseconds`` is the network's time for a photo. An export that could not be
    run has only a ``fault``.
    """

    fault: str | None
    output_errors: Mapping[str, float | None] = field(default_factory=dict)
    agreement: Agreement | None = None
    milliseconds: float = 0

    def summary(self) -> str:
        """Return the figures, or why the precision is not used, as a phrase."""
        if self.fault is not None or self.agreement is None:
            return f"not used, as {self.fault}"
        max_error = max(error for error in self.output_errors.values() if error is not None)
        return f"outputs within {max_error:.1e}, {self.agreement.summary}, {self.milliseconds:.1f} ms"

    def to_dict(self) -> dict[str, Any]:
        """Return the precision's entry in ``bundle.json``."""
        entry: dict[str, Any] = {"passed": self.fault is None}
        if self.agreement is not None:
            entry["output_error"] = self.output_errors
            entry.update(self.agreement.figures)
            entry["summary"] = self.agreement.summary
            entry["milliseconds"] = self.milliseconds
        if self.fault is not None:
            entry["fault"] = self.fault
        return entry


@dataclass(frozen=True)
class Parity:
    """An export's ``verdicts`` by precision, on ``photos`` photos of ``data``.

    ``run_by`` names the back end and release that ran it, and ``machine`` is their ``machine_of``.
    """

    data: str
    photos: int
    run_by: str
    machine: str
    verdicts: Mapping[str, Verdict]

    @property
    def fastest(self) -> str:
        """The fastest precision that passed."""
        passed = [precision for precision, verdict in self.verdicts.items() if verdict.fault is None]
        return min(passed, key=lambda precision: self.verdicts[precision].milliseconds)

    def summary(self) -> str:
        """Return a message with a line for each precision."""
        lines = [f"Parity under {self.run_by}, on {self.photos} photos of {self.data}:"]
        lines += [f"  {precision}: {verdict.summary()}" for precision, verdict in self.verdicts.items()]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the ``parity`` of ``bundle.json``."""
        return {
            "data": self.data,
            "photos": self.photos,
            "run_by": self.run_by,
            "machine": self.machine,
            "fastest": self.fastest,
            "precisions": {precision: verdict.to_dict() for precision, verdict in self.verdicts.items()},
        }


def check_parity(
    network: Network, checkpoint: Checkpoint, bundle: Bundle, photos: list[Path], data: str, device: str
) -> Parity:
    """Run a fresh bundle in each precision, and compare it with ``network`` on ``photos``, which are from ``data``.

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
    batches = _batches_to_compare(predictor, bundle, photos)
    expected = TrialResult(torch_outputs(network, bundle, batches), list(predictor.map(photos)))

    verdicts = {}
    for precision in precisions:
        verdict = _verdict(Trial(bundle, runner, precision, device, batches, photos), expected)
        if precision == precisions[0] and verdict.fault is not None:
            raise UserError(f"The {bundle.backend} export does not match the checkpoint: {verdict.fault}.")
        verdicts[precision] = verdict
    return Parity(data, len(photos), f"{backend} {runner.version()}", machine_of(runner, device), verdicts)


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


def _batches_to_compare(predictor: Predictor[Any], bundle: Bundle, photos: list[Path]) -> list[np.ndarray]:
    """Return ``(batch, height, width, 3)`` RGB bytes: some photos and, if the bundle takes them, other shapes.

    A converter can freeze a shape without saying so.
    """
    batches = [stack_rgb(list(predictor.prepare(photo).pixels)) for photo in photos[:_RAW_PHOTOS]]
    first = batches[0]
    if not bundle.input_wh:
        narrow_strip = first.swapaxes(1, 2)[:, :, : 2 * bundle.stride]
        batches.append(np.ascontiguousarray(narrow_strip))
    if bundle.batch_size > 1:
        upside_down = first[:, ::-1]
        batches.append(np.concatenate([first, upside_down]))
    return batches


def _run(trial: Trial) -> TrialResult:
    """Run a trial, in a process of its own if its converter asks for that. Raises a ``UserError`` if it fails."""
    if not converter_of(trial.runner.name).is_tried_apart:
        return trial.run()
    exchange = trial.bundle.folder / "trial.pickle"
    # The other process must find the modules of a task or back end from outside the package.
    exchange.write_bytes(pickle.dumps(sys.path) + pickle.dumps((TASKS.get(trial.bundle.task), trial)))
    command = [sys.executable, "-m", Trial.__module__, str(exchange)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = _cause_in(done.stderr)
        raise UserError(f"{trial.runner.name} fails to run it, with exit code {done.returncode} ({cause})")
    return pickle.loads(exchange.read_bytes())


def _cause_in(stderr: str) -> str:
    """Return what a failed process said first and last: the back end's own complaint, and Python's exception."""
    lines = [line for line in stderr.strip().splitlines() if "Traceback" not in line]
    first_and_last = dict.fromkeys(lines[:1] + lines[-1:])
    return " ".join(line for line in first_and_last if not line.startswith(" "))


def _verdict(trial: Trial, expected: TrialResult) -> Verdict:
    """Run a trial, and judge its raw outputs and its final results by those ``expected``."""
    try:
        found = _run(trial)
    except UserError as error:
        return Verdict(fault=str(error))

    faults = []
    errors: dict[str, float | None] = {}
    allowed = allowed_error(trial.bundle, trial.precision)
    batches = list(zip(found.outputs, expected.outputs, strict=True))
    for name in expected.outputs[0]:
        off_by = max(relative_error(ours[name], theirs[name]) for ours, theirs in batches)
        errors[name] = off_by
        if not np.isfinite(off_by):
            errors[name] = None
            faults.append(f"the output {name} has another shape, or values that are not finite")
        elif off_by > allowed:
            faults.append(f"the output {name} is off by {off_by:.2%} of its spread, and {allowed:.1%} is allowed")

    agreement = task_named(trial.bundle.task).agreement(found.results, expected.results, trial.bundle)
    for name, minimum in agreement.minimums.items():
        if name in agreement.figures and agreement.figures[name] < minimum:
            faults.append(f"{name} is {agreement.figures[name]:.4f}, and {minimum} is needed")

    first_fault = faults[0] if faults else None
    return Verdict(first_fault, errors, agreement, round(found.milliseconds, 2))
