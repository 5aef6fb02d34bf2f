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

    New layers draw their first weights from the generators. PyTorch must have been imported.
    """
    torch = sys.modules["torch"]  # This layer also runs where PyTorch is not installed, and may not import it.
    with _LOCK, torch.random.fork_rng(devices=[]), forgetting_new_mmengine_loggers():
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def forgetting_new_mmengine_loggers() -> Iterator[None]:
    """Afterwards mmengine knows only the loggers that it knew before.

    The newest logger takes all of mmengine's messages, and a name that is in use cannot be given other settings.
    """
    before = set(_mmengine_loggers())
    try:
        yield
    finally:
        for name in _mmengine_loggers().keys() - before:
            del _mmengine_loggers()[name]


def _mmengine_loggers() -> dict[str, object]:
    module = sys.modules.get("mmengine.logging")
    return module.MMLogger._instance_dict if module else {}
