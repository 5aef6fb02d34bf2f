"""The photos that an export is checked on."""

import logging
from pathlib import Path

import numpy as np

from supermarket.datasets.demo.scene import draw_scene
from supermarket.formats.images.reading import write_image
from supermarket.formats.paths import absolute
from supermarket.formats.sample_photos import sample_photos

logger = logging.getLogger(__name__)
DRAWN = "drawn demo photos"
_MAX_DRAWN = 8


def parity_photos(data: str | None, trained_on: str | None, count: int, scratch: Path) -> tuple[list[Path], str]:
    """Return up to ``count`` photos from across a training split, and the words that say where they are from.

    They are from ``data``, or else from the dataset ``trained_on``. Without either, they are drawn into ``scratch``.
    """
    if data is None and trained_on and Path(trained_on).exists():
        data = trained_on
    if data is None:
        logger.info("No data is at hand, so parity is checked on %s. Pass --data to check it on yours.", DRAWN)
        photos = [scratch / f"drawn_{index}.png" for index in range(min(count, _MAX_DRAWN))]
        for index, photo in enumerate(photos):
            write_image(photo, draw_scene(np.random.default_rng(index)).image)
        return photos, DRAWN
    return sample_photos(data, count), str(absolute(data))
