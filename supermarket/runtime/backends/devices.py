"""The device that a model runs on, and what is remembered about it."""

import hashlib
import logging
import os
import platform
import re
from functools import cache
from pathlib import Path

import platformdirs

from supermarket.errors import UserError
from supermarket.support.files import replacing

logger = logging.getLogger(__name__)


def gpu_index(device: str) -> int:
    """Return the number of the GPU that ``auto``, ``cuda``, ``cuda:N`` or ``N`` means.

    Without a number it is 0 or, under torchrun, the process's own GPU. Raises a ``UserError`` for any other text.
    """
    gpu = re.fullmatch(r"auto|cuda|(?:cuda:)?(\d+)", device)
    if not gpu:
        raise UserError(
            f"The device must be auto, cpu, cuda or cuda:N, not {device!r}. For several GPUs, use torchrun."
        )
    return int(gpu[1] or os.environ.get("LOCAL_RANK", "0"))


@cache
def cpu_features() -> frozenset[str]:
    """Return the CPU's architecture and the instruction sets that Linux lists, or elsewhere the processor's name."""
    cpuinfo = Path("/proc/cpuinfo")
    listing = cpuinfo.read_text() if cpuinfo.exists() else ""
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", listing, re.MULTILINE)
    features = flags[1].split() if flags else [platform.processor()]
    return frozenset([platform.machine(), *features])


def has_arm_float16() -> bool:
    """Return whether the CPU computes in float16, as ARM's do from version 8.2 on."""
    return "asimdhp" in cpu_features()


def fingerprint(*parts: object) -> str:
    """Return a hash of some plain values as 24 hexadecimal digits, which is the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class DeviceCache:
    """A file in the user's cache folder. Losing it costs only time.

    ``kind`` is its suffix, and ``key`` is all that its content depends on, from which it gets its name.
    """

    def __init__(self, kind: str, *key: object) -> None:
        self.path = platformdirs.user_cache_path("supermarket") / "deployed" / f"{fingerprint(*key)}.{kind}"

    def read(self) -> bytes:
        """Return the file's content, which is empty if there is none to be read."""
        return self.path.read_bytes() if os.access(self.path, os.R_OK) else b""

    def write(self, content: bytes) -> None:
        """Replace the file's content in one step. If that fails, it only warns."""
        try:
            with replacing(self.path) as scratch:
                scratch.write_bytes(content)
        except OSError as error:
            logger.warning("Cannot write %s (%s), so each start repeats this work.", self.path, error.strerror)
