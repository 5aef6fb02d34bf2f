"""The largest inputs that are read. Anything past them is refused before it is loaded."""

import os
from os import PathLike

from supermarket.errors import UserError

# The largest phone cameras take 200 megapixels.
MAX_PIXELS = 250_000_000
# One photo's labels, or a list of photos or classes.
LABEL_FILE_MB = 64
# A labelme file can embed its photo.
LABELME_FILE_MB = 256
# A file that lists many photos' labels, such as COCO's.
COCO_FILE_MB = 2048


def read_limited(path: str | PathLike[str], limit_mb: int = LABEL_FILE_MB) -> bytes:
    """A file's bytes. Raises ``UserError`` if it cannot be read, or has more than ``limit_mb`` megabytes."""
    try:
        with open(path, "rb", buffering=0) as file:
            size_mb = os.fstat(file.fileno()).st_size / 2**20
            if size_mb > limit_mb:
                raise UserError(f"{path} has {size_mb:.0f} MB; the limit for this kind of file is {limit_mb} MB.")
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
