"""Choosing the fastest precision that is right on this device."""

import os
import time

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
    """Back ends' threads spin while they wait, so whoever shares the cores says so as for PyTorch."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return (stated.isdecimal() and int(stated)) or min(usable_cores(), _MAX_THREADS)


def machine_of(kind: type[Runner], device: str) -> str:
    """A back end's release on a kind of hardware: what a measured choice holds for."""
    return fingerprint(kind.__name__, kind.hardware(device), kind.version())


def runners_for(
    bundle: Bundle, device: str = "auto", precision: str = "auto", threads: int | None = None
) -> RunnerPool:
    """``auto`` follows the export on its own kind of machine. Elsewhere it tries each precision once, and remembers."""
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
    if (remembered := cache.read().decode(errors="replace")) in offered:
        return RunnerPool(kind, bundle, remembered, device, threads)
    runner = _fastest(kind, bundle, offered, device, threads)
    cache.write(runner.precision.encode())
    return runner


def _fastest(kind: type[Runner], bundle: Bundle, precisions: tuple[str, ...], device: str, threads: int) -> RunnerPool:
    reference, passed, faults = Reference.of(bundle), [], []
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

    def seconds(runner: RunnerPool) -> float:
        started = time.perf_counter()
        runner(reference.pixels)
        return time.perf_counter() - started

    return min(passed, key=lambda runner: min(seconds(runner) for _ in range(_TIMED_RUNS))) if passed[1:] else passed[0]
