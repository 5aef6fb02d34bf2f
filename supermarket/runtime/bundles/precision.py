"""Choosing the fastest precision that is right on this device."""

import os
import time

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.backends import BACKENDS, Runner
from supermarket.runtime.backends.devices import DeviceCache, fingerprint
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.bundles.reference import Reference
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.support.parallel import usable_cores

_TIMED_RUNS = 3
_MAX_THREADS = 8


def default_threads() -> int:
    """Return the number of threads for a back end: ``OMP_NUM_THREADS``, or else the cores, up to 8.

    Back ends' threads spin while they wait, so whoever shares the cores must be able to say so, as for PyTorch.
    """
    stated = os.environ.get("OMP_NUM_THREADS", "")
    if stated.isdecimal() and int(stated) > 0:
        return int(stated)
    return min(usable_cores(), _MAX_THREADS)


def machine_of(kind: type[Runner], device: str) -> str:
    """Return a hash of a back end's release and the kind of hardware. A measured choice holds where it is equal."""
    return fingerprint(kind.__name__, kind.hardware(device), kind.version())


def runners_for(
    bundle: Bundle, device: str = "auto", precision: str = "auto", threads: int | None = None
) -> RunnerPool:
    """Return the runners of a bundle on a device. Raises a ``UserError`` if it cannot run there as asked.

    The precision ``auto`` is the export's fastest on the kind of machine that made it. On another, each precision is
    checked and timed once, and the winner is remembered in the user's cache folder.
    """
    if threads is not None and not 1 <= threads <= 1024:
        raise UserError(f"threads must be 1 to 1024, not {threads}.")
    kind = BACKENDS.get(bundle.backend)
    threads = threads or default_threads()
    device = kind.device_for(str(device).strip().lower())
    offered = kind.precisions_for(bundle, device)
    if precision != "auto":
        if precision not in offered:
            raise UserError(
                f"{bundle.backend} computes this bundle in {' or '.join(offered)} here, not in {precision!r}."
            )
        return RunnerPool(kind, bundle, precision, device, threads)
    machine = machine_of(kind, device)
    if bundle.parity.get("machine") == machine:
        return RunnerPool(kind, bundle, bundle.parity["fastest"], device, threads)
    failed = [name for name, trial in bundle.parity.get("precisions", {}).items() if not trial["passed"]]
    offered = tuple(name for name in offered if name not in failed)
    cache = DeviceCache("precision", machine, bundle.files, offered)
    remembered = cache.read().decode(errors="replace")
    if remembered in offered:
        return RunnerPool(kind, bundle, remembered, device, threads)
    runner = _fastest(kind, bundle, offered, device, threads)
    cache.write(runner.precision.encode())
    return runner


def _fastest(kind: type[Runner], bundle: Bundle, precisions: tuple[str, ...], device: str, threads: int) -> RunnerPool:
    """Return the runners of the fastest precision that reproduces the bundle's reference."""
    reference = Reference.of(bundle)
    passed = []
    faults = []
    for precision in precisions:
        runner = RunnerPool(kind, bundle, precision, device, threads)
        try:
            fault = reference.fault(runner(reference.pixels), precision)
        except UserError as error:
            fault = str(error)
        if fault:
            faults.append(f"in {precision}, {fault}")
        else:
            passed.append(runner)
    if not passed:
        raise UserError(
            f"{bundle.backend} {kind.version()} does not reproduce {bundle.folder} on this device: "
            f"{'; '.join(faults)}. Install the release that bundle.json names."
        )
    if len(passed) == 1:
        return passed[0]
    return min(passed, key=lambda runner: best_seconds(runner, reference.pixels, _TIMED_RUNS))


def best_seconds(runner: RunnerPool, pixels: np.ndarray, runs: int) -> float:
    """Run the network ``runs`` times on a batch of RGB bytes, and return the shortest time in seconds."""
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        runner(pixels)
        seconds.append(time.perf_counter() - started)
    return min(seconds)
