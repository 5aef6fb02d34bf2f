"""A split's photos at the training size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images import UnreadableImageError, read_image
from supermarket.formats.records import Record
from supermarket.parallel import map_in_threads
from supermarket.progress import track
from supermarket.runtime.letterbox import resize, scaled_size

_MOST_NAMED = 5


class PhotoStore:
    """Decodes every photo up front, so that a damaged one stops the run before it starts.

    If all fit in ``cache_bytes`` they stay in one array, which forked workers share.
    ``exact`` decodes at full size, as prediction does; otherwise large JPEGs are decoded smaller.
    """

    def __init__(self, records: Sequence[Record], img_size: int, cache_bytes: float, exact: bool) -> None:
        self._paths = np.array([str(record.image) for record in records])
        self._sizes_wh = np.array([scaled_size(record.size_wh, img_size) for record in records])
        self._shrink = np.array([1 if exact else max(record.size_wh) / img_size for record in records])
        self._starts = np.concatenate([[0], (3 * self._sizes_wh.prod(axis=1)).cumsum()])
        self.size_bytes = int(self._starts[-1])
        self._pixels = np.empty(self.size_bytes, np.uint8) if self.size_bytes <= cache_bytes else None
        checks = track(map_in_threads(self._admit, range(len(records))), "Reading photos", len(records))
        unreadable = [path for path in checks if path]
        if unreadable:
            more = f" and {len(unreadable) - _MOST_NAMED} more" if len(unreadable) > _MOST_NAMED else ""
            raise UserError(
                f"Truncated or damaged: {', '.join(unreadable[:_MOST_NAMED])}{more}. Replace or remove them."
            )

    @property
    def cached(self) -> bool:
        return self._pixels is not None

    def __getitem__(self, index: int) -> np.ndarray:
        """BGR pixels that the caller may change."""
        return self._slot(index).copy() if self.cached else self._decode(index)

    def _decode(self, index: int) -> np.ndarray:
        width, height = self._sizes_wh[index].tolist()
        return resize(read_image(Path(self._paths[index]), self._shrink[index]), (width, height))

    def _slot(self, index: int) -> np.ndarray:
        assert self._pixels is not None
        return self._pixels[self._starts[index] : self._starts[index + 1]].reshape(*self._sizes_wh[index, ::-1], 3)

    def _admit(self, index: int) -> str | None:
        try:
            if self.cached:
                self._slot(index)[:] = self._decode(index)
            else:
                read_image(Path(self._paths[index]), shrink_up_to=8)
        except UnreadableImageError:
            return str(self._paths[index])
        return None
