"""The photos that an export is checked on."""

import logging
from pathlib import Path

import numpy as np

from supermarket.datasets.demo.scene import draw_scene
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images import images_under, write_image
from supermarket.formats.paths import absolute

logger = logging.getLogger(__name__)
DRAWN = "drawn demo photos"


def parity_photos(data: str | None, trained_on: str | None, count: int, scratch: Path) -> tuple[list[Path], str]:
    """Up to ``count`` photos from across the training split, and where they are from."""
    if data is None and trained_on and Path(trained_on).exists():
        data = trained_on
    if data is None:
        logger.info("No data is at hand, so parity is checked on %s. Pass --data to check it on yours.", DRAWN)
        photos = [scratch / f"drawn_{index}.png" for index in range(min(count, 8))]
        for index, photo in enumerate(photos):
            write_image(photo, draw_scene(np.random.default_rng(index)).image)
        return photos, DRAWN
    photos = _photos_of(data)
    chosen = np.unique(np.linspace(0, len(photos) - 1, count).astype(int))
    return [photos[index] for index in chosen], str(absolute(data))


def _photos_of(data: str) -> list[Path]:
    try:
        dataset = Dataset(data)
        photos = [record.image for record in dataset.split(dataset.split_names[0]).records]
    except UserError:
        # Parity needs no labels, so a plain folder of photos serves.
        photos = list(images_under(absolute(data))) if data.strip() and absolute(data).is_dir() else []
        if not photos:
            raise
    if not photos:
        raise UserError(f"{data} has no photos.")
    return photos
