"""When a photo was taken."""

import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags

from supermarket.errors import UserError
from supermarket.formats.images.reading import open_encoded, open_image

# A camera that has lost its time counts on from a year such as 1970 or 2000.
_FIRST_PLAUSIBLE_YEAR = 2010


def time_taken(photo: Path) -> datetime | None:
    """The time in a photo's EXIF data, or ``None`` if it has none that can be read and believed.

    A time that names its zone is moved into this machine's.
    """
    # Cameras without a clock write blanks or zeros, which raise ValueError.
    with suppress(UserError, OSError, ValueError, OverflowError, SyntaxError, struct.error):
        return _exif_time(photo)
    return None


def _exif_time(photo: Path) -> datetime | None:
    with open_encoded(photo) as file:
        image = open_image(file, photo)
        if "exif" not in image.info and image.format != "TIFF":  # Pillow would decode a whole PNG to look for it.
            return None
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        stated = details.get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
        offset = details.get(ExifTags.Base.OffsetTimeOriginal)
    # Some cameras pad both texts at their end.
    taken = datetime.strptime(str(stated)[:19], "%Y:%m:%d %H:%M:%S")
    if taken.year < _FIRST_PLAUSIBLE_YEAR:
        return None
    try:
        zone = datetime.strptime(str(offset)[:6], "%z").tzinfo
    except ValueError:
        return taken
    return taken.replace(tzinfo=zone).astimezone().replace(tzinfo=None)
