"""Leaving the program that uses this package as a library, its host, as it was found."""

import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import numpy as np

# Two threads that interleaved saving and restoring would each put back what the other had changed.
_LOCK = threading.RLock()


class SharedChange:
    """A context manager for a process-wide change that several threads may need at once.

    ``change`` gives a context manager that makes the change and undoes it. The first thread to come enters that,
    and the last to go leaves it.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._undo = ExitStack()
        self._users = 0
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()


@contextmanager
def undoing_model_building() -> Iterator[None]:
    """Afterwards the random generators of Python, numpy and PyTorch, and mmengine's loggers, are as before.

    New layers draw their first weights from the generators. mmengine makes a default logger for its debug lines,
    which the host could then no longer make with settings of its own. Both packages must have been imported.
    """
    # This layer also runs where neither is installed, so it cannot import them.
    torch = sys.modules["torch"]
    loggers = sys.modules["mmengine.logging"].MMLogger._instance_dict
    with _LOCK, torch.random.fork_rng(devices=[]):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        had_logger = bool(loggers)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            if not had_logger:
                loggers.pop("mmengine", None)
