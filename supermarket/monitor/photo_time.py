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
    """The time in a photo's EXIF data, if any. One that names its time zone is moved into this machine's."""
    # Cameras without a clock write blanks or zeros, which count as no time.
    with (
        suppress(UserError, OSError, ValueError, OverflowError, SyntaxError, struct.error),
        open_encoded(photo) as file,
    ):
        image = open_image(file, photo)
        if "exif" not in image.info and image.format != "TIFF":  # Pillow would decode a whole PNG to look for it.
            return None
        exif = image.getexif()
        details = exif.get_ifd(ExifTags.IFD.Exif)
        stated = details.get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
        taken = datetime.strptime(str(stated)[:19], "%Y:%m:%d %H:%M:%S")
        if taken.year < _FIRST_PLAUSIBLE_YEAR:
            return None
        with suppress(ValueError):
            zone = datetime.strptime(str(details.get(ExifTags.Base.OffsetTimeOriginal))[:6], "%z").tzinfo
            return taken.replace(tzinfo=zone).astimezone().replace(tzinfo=None)
        return taken
    return None
