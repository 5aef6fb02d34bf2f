"""A few photos from across a dataset, for checking an export and for calibration."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.images.reading import images_under
from supermarket.formats.paths import absolute, split_named

Item = TypeVar("Item")


def sample_photos(data: str | PathLike[str], count: int, training_only: bool = False) -> list[Path]:
    """Up to ``count`` evenly spaced photos of a dataset's training split, or of a plain folder of photos.

    A dataset without a training split gives those of another, unless ``training_only``, which also leaves out a plain
    folder's ``val`` and ``test`` subfolders. Raises ``UserError`` if there is no photo.
    """
    try:
        dataset = Dataset(data)
        split = dataset.split("train" if training_only else dataset.split_names[0])
        photos = [record.image for record in split.records]
    except UserError:
        folder = absolute(data)
        photos = list(images_under(folder)) if str(data).strip() and folder.is_dir() else []
        if training_only:
            photos = [photo for photo in photos if not _held_out(photo.relative_to(folder))]
        if not photos:
            raise
    if not photos:
        raise UserError(f"{data} has no photos.")
    return evenly_spaced(photos, count)


def evenly_spaced(items: Sequence[Item], count: int) -> list[Item]:
    """Up to ``count`` of the items, at even steps from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, count).astype(int)]


def _held_out(photo: Path) -> bool:
    return any(split_named(folder) in ("val", "test") for folder in photo.parent.parts)
