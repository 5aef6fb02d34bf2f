"""Keeping memory management out of the way of bulk work."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# Settings of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


@contextmanager
def collector_paused() -> Iterator[None]:
    """Within the block, Python's garbage collector does not run.

    A large dataset makes millions of objects and no cycles, and each collection would visit them all.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Stop glibc from returning each freed photo or activation to the kernel, only to fault it in again.

    This holds for the whole process and cannot be undone, so only a program's own entry point may call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
