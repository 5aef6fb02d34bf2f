"""Importing a package on our terms, and leaving the host program as it was."""

import os
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from supermarket.support.host import forgetting_new_mmengine_loggers

_LOCK = threading.RLock()


@contextmanager
def standing_in(name: str, stand_in: ModuleType | None) -> Iterator[None]:
    """Within the block, importing the module ``name`` gives ``stand_in``, or an ``ImportError`` if that is None."""
    with _LOCK:
        before = {name: sys.modules[name]} if name in sys.modules else {}
        sys.modules[name] = stand_in  # type: ignore[assignment]
        try:
            yield
        finally:
            del sys.modules[name]
            sys.modules.update(before)


@contextmanager
def undoing_import_effects() -> Iterator[None]:
    """Undo what importing OpenMMLab's packages within the block does to the whole process.

    Afterwards the environment, the warnings filters, the recursion limit, Python's random state and mmengine's loggers
    are as before.
    """
    environment = dict(os.environ)
    recursion_limit = sys.getrecursionlimit()
    random_state = random.getstate()
    try:
        with warnings.catch_warnings(), forgetting_new_mmengine_loggers():
            yield
    finally:
        random.setstate(random_state)
        sys.setrecursionlimit(recursion_limit)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment.items() - os.environ.items())
