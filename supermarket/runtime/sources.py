"""The photos that a file, folder or glob stands for."""

import glob
from collections.abc import Sequence
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.images import images_under, is_image_name
from supermarket.formats.paths import absolute


def find_photos(source: str, skip_folders: Sequence[Path]) -> list[Path]:
    """Absolute paths, in a fixed order. A search passes over ``skip_folders``, where earlier results lie."""
    if not source.strip():
        raise UserError("The source is empty. Give a photo, a folder or a quoted glob.")
    path = absolute(source)
    if path.is_file():
        return [path]
    if path.is_dir():
        photos = list(images_under(path))
    else:
        matches = sorted(map(absolute, glob.glob(str(Path(source).expanduser()), recursive=True)))
        if not matches:
            raise UserError(f"{source} is not a file or folder, and matches none as a glob.")
        photos = [match for match in matches if is_image_name(match.name) and match.is_file()]
    for folder in skip_folders:
        if not path.is_relative_to(folder):
            photos = [photo for photo in photos if not photo.is_relative_to(folder)]
    if not photos:
        raise UserError(f"{source} holds no images (JPEG, PNG, BMP, TIFF or WebP).")
    return photos
