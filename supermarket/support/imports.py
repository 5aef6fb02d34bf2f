"""Importing a package on our terms, and leaving ``sys.modules`` as the host program expects it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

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
