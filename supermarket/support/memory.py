"""Keeping memory management out of the way of bulk work."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large dataset makes millions of objects and no cycles, and each collection would visit them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_seldom() -> None:
    """For a whole command. PyTorch brings a million objects, which the collector would visit again and again."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # Nor once more on the way out.


def keep_freed_memory() -> None:
    """Stop glibc from returning each freed activation to the kernel, only to fault it in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def expect_large_arrays() -> None:
    """The gentle form of ``keep_freed_memory``, for a library in someone else's process.

    glibc keeps freed blocks for reuse up to the size of the largest that it has seen freed, at most 32 MB. Without
    this, faulting a photo's pages in again takes nearly as long as decoding it.
    """
    np.empty(30 * 2**20, np.uint8)
