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
    """Of ``auto``, ``cuda``, ``cuda:N`` or ``N``. Under torchrun, each process takes its own GPU."""
    gpu = re.fullmatch(r"auto|cuda|(?:cuda:)?(\d+)", device)
    if not gpu:
        raise UserError(
            f"The device must be auto, cpu, cuda or cuda:N, not {device!r}. For several GPUs, use torchrun."
        )
    return int(gpu[1] or os.environ.get("LOCAL_RANK", "0"))


@cache
def cpu_features() -> frozenset[str]:
    """The instruction sets that Linux lists. Elsewhere, only the processor's name."""
    listing = Path("/proc/cpuinfo")
    found = re.search(r"^(?:flags|Features)\s*:(.*)", listing.read_text() if listing.exists() else "", re.MULTILINE)
    return frozenset([platform.machine(), *(found[1].split() if found else [platform.processor()])])


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


class DeviceCache:
    """A file in the user's cache folder, named by all that it depends on. Losing it costs only time."""

    def __init__(self, kind: str, *key: object) -> None:
        self.path = platformdirs.user_cache_path("supermarket") / "deployed" / f"{fingerprint(*key)}.{kind}"

    def read(self) -> bytes:
        return self.path.read_bytes() if os.access(self.path, os.R_OK) else b""

    def write(self, content: bytes) -> None:
        try:
            with replacing(self.path) as scratch:
                scratch.write_bytes(content)
        except OSError as error:
            logger.warning("Cannot write %s (%s), so each start repeats this work.", self.path, error.strerror)
