"""A split's photos at the training size, decoded once where they fit in memory or on disk."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import platformdirs
import psutil
from filelock import FileLock

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError, check_not_cut_or_zeroed, read_image
from supermarket.formats.records import Split
from supermarket.runtime.processing.letterbox import resize, scaled_size
from supermarket.support.files import replacing
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
CACHES = ("ram", "disk", "none")
_MAX_NAMED = 5
# Part of a disk cache's name. Raise it when decoding or resizing changes.
_CACHE_VERSION = 2


class PhotoStore:
    """Gives a split's photos by index, scaled so that their longer side is ``img_size`` pixels.

    ``cache`` is ``ram``, ``disk`` or ``none``. A cache is one array that forked workers share: in RAM up to ``ram_gb``,
    or mapped from the user's cache folder. If it does not fit, photos are decoded as they are needed. ``exact`` decodes
    just as prediction does; otherwise every JPEG is decoded as small as ``img_size`` allows.

    Every photo is checked at once, so that a damaged one raises ``UserError`` before a run starts.
    """

    def __init__(self, split: Split, img_size: int, exact: bool, cache: str = "ram", ram_gb: float = 2) -> None:
        if cache not in CACHES:
            raise UserError(f"cache must be one of {', '.join(CACHES)}, not {cache!r}.")
        # Arrays, because reading a Python object writes its reference count and so copies its page into each worker.
        self._paths = np.array([os.fsencode(record.image) for record in split.records])
        sizes = [record.size_wh for record in split.records]
        self._sizes_wh = np.array([scaled_size(size, img_size) for size in sizes])
        self._shrink = np.array([1 if exact else max(size) / img_size for size in sizes])
        self._starts = np.concatenate([[0], (3 * self._sizes_wh.prod(axis=1)).cumsum()])
        self._total_bytes = int(self._starts[-1])
        self._pixels: np.ndarray | None = None
        try:
            if cache == "ram":
                self._pixels = self._cache_in_ram(ram_gb)
            elif cache == "disk":
                cache_key = _digest([_CACHE_VERSION, split.source, split.name, img_size, exact])
                self._pixels = self._cache_on_disk(cache_key)
        except OSError as error:
            logger.info("The %s photos are read as needed, not cached: %s.", split.name, error)
        if self._pixels is None:
            self._for_all_photos(lambda index: check_not_cut_or_zeroed(split.records[index].image), in_threads=False)

    @property
    def cached(self) -> bool:
        """Whether the photos are held decoded, in RAM or on disk."""
        return self._pixels is not None

    def __getitem__(self, index: int) -> np.ndarray:
        """A photo's ``(height, width, 3)`` uint8 BGR pixels, which the caller must not change."""
        if self._pixels is None:
            return self._decode(index)
        return self._slot(self._pixels, index)

    def _path(self, index: int) -> Path:
        return Path(os.fsdecode(self._paths[index]))

    def _decode(self, index: int) -> np.ndarray:
        width, height = self._sizes_wh[index].tolist()
        return resize(read_image(self._path(index), self._shrink[index]), (width, height))

    def _slot(self, pixels: np.ndarray, index: int) -> np.ndarray:
        """A view of one photo in the flat array of all."""
        width, height = self._sizes_wh[index]
        return pixels[self._starts[index] : self._starts[index + 1]].reshape(height, width, 3)

    def _filled(self, pixels: np.ndarray) -> np.ndarray:
        self._for_all_photos(lambda index: np.copyto(self._slot(pixels, index), self._decode(index)), in_threads=True)
        return pixels

    def _cache_in_ram(self, ram_gb: float) -> np.ndarray:
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # Under torchrun, each has a cache of its own.
        room = min(ram_gb * 2**30, psutil.virtual_memory().available / 2) / processes
        if self._total_bytes > room:
            raise OSError(
                f"they need {self._total_bytes / 2**30:.2f} GB of RAM and may take {room / 2**30:.2f}. "
                "Raise cache_ram_gb or set cache=disk, with --cfg-options"
            )
        return self._filled(np.empty(self._total_bytes, np.uint8))

    def _cache_on_disk(self, cache_key: str) -> np.ndarray:
        """Map the cache's file, after writing it if need be. Any edit of a photo leads to a file of another name."""
        folder = platformdirs.user_cache_path("supermarket", ensure_exists=True)
        states = (_state_of(path) for path in self._paths.tolist())
        file = folder / f"{cache_key}-{_digest(states)}.pixels"
        with FileLock(folder / f"{cache_key}.lock"):
            if not file.exists() or file.stat().st_size != self._total_bytes:
                for stale in folder.glob(f"*{cache_key}-*"):
                    stale.unlink()
                free = shutil.disk_usage(folder).free
                if self._total_bytes > 0.8 * free:
                    raise OSError(
                        f"they need {self._total_bytes / 2**30:.2f} GB, and {folder} has {free / 2**30:.2f} free"
                    )
                with replacing(file) as scratch:
                    self._filled(np.memmap(scratch, np.uint8, "w+", shape=self._total_bytes))
            return np.asarray(np.memmap(file, np.uint8, "r"))

    def _for_all_photos(self, action: Callable[[int], object], in_threads: bool) -> None:
        """Call ``action`` with each photo's index, and then raise one ``UserError`` for all that are unreadable."""

        def attempt(index: int) -> str | None:
            try:
                action(index)
            except UnreadableImageError:
                return str(self._path(index))
            return None

        indices = range(len(self._paths))
        results = map_in_threads(attempt, indices) if in_threads else map(attempt, indices)
        unreadable = [path for path in track(results, "Reading photos", len(indices)) if path]
        if unreadable:
            named = ", ".join(unreadable[:_MAX_NAMED])
            if len(unreadable) > _MAX_NAMED:
                named += f" and {len(unreadable) - _MAX_NAMED} more"
            raise UserError(f"Truncated or damaged: {named}. Replace or remove them.")


def _state_of(path: bytes) -> tuple[bytes, int, int, int]:
    status = os.stat(path)
    # The change time also moves when a copy keeps an old modification time.
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()[:20]
