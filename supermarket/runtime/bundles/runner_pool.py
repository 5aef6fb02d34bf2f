"""A bounded set of a bundle's runners, which any number of threads may call."""

import threading
from dataclasses import dataclass, field

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.backends import Runner
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.support.parallel import default_workers


@dataclass
class RunnerPool:
    """Runs a bundle's network for any number of threads, on at most ``max_runners`` copies of it.

    A runner is loaded when a caller finds none free, and once there are ``max_runners``, further callers wait.
    Each runner computes on ``threads`` threads. ``max_runners`` is by default one for each core up to 8, or
    ``threads`` if that is more, so that a copy of the pool with one thread to a runner can keep as many busy.
    """

    kind: type[Runner]
    bundle: Bundle
    precision: str
    device: str
    threads: int
    max_runners: int | None = None
    _free: list[Runner] = field(default_factory=list, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)
    _places: threading.Semaphore = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.max_runners is None:
            self.max_runners = max(self.threads, default_workers())
        if self.max_runners < 1:
            raise UserError(f"max_runners must be at least 1, not {self.max_runners}.")
        self._places = threading.Semaphore(self.max_runners)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        """The network's outputs for ``(batch, height, width, 3)`` uint8 RGB pixels.

        Raises ``UserError`` if the back end fails. That runner is dropped, and the next caller loads a new one.
        """
        with self._places:
            try:
                runner = self._free_or_new_runner()
                outputs = runner(pixels)
            except UserError:
                raise
            except Exception as error:  # Each back end has exception classes of its own.
                cause = " ".join(str(error).split())[:300]
                raise UserError(f"{self.bundle.backend} cannot run the bundle {self.bundle.folder}: {cause}") from error
            self._free.append(runner)
        return outputs

    def _free_or_new_runner(self) -> Runner:
        with self._lock:
            if self._free:
                return self._free.pop()
        return self.kind(self.bundle, self.precision, self.device, self.threads)
