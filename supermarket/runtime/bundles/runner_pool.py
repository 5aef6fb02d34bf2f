"""A bundle's runners: one on all threads for a single photo, and one for each thread for many photos."""

import threading
from dataclasses import dataclass, field

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.backends import Runner
from supermarket.runtime.bundles.bundle import Bundle


@dataclass
class RunnerPool:
    """Loads a runner whenever a caller finds none free, so any number of threads may call it."""

    kind: type[Runner]
    bundle: Bundle
    precision: str
    device: str
    threads: int
    _free: list[Runner] = field(default_factory=list, init=False, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        with self._lock:
            runner = self._free.pop() if self._free else None
        try:
            runner = runner or self.kind(self.bundle, self.precision, self.device, self.threads)
            outputs = runner(pixels)
        except UserError:
            raise
        except Exception as error:  # Each back end has exception classes of its own.
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"{self.bundle.backend} cannot run the bundle {self.bundle.folder}: {cause}") from error
        self._free.append(runner)
        return outputs
