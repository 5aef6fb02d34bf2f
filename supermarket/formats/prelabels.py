"""Label files that a model wrote for people to correct, and telling whether they have.

A file carries a mark: the digest of its shapes as written. labelImg drops the mark on saving. labelme keeps it, so
there a changed shape or the ticked flag ``reviewed`` shows the review.

It also carries a seal: the digest of the whole file and its photo, which shows that nobody has changed either.
"""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from supermarket.formats.shapes import Shape
from supermarket.support.files import replacing

MARK = "model_labelled"
REVIEWED_FLAG = "reviewed"
SEAL = "model_seal"
BLANK_SEAL = "0" * 16
_SEAL_VALUE = re.compile(rf'(?:(?<=<{SEAL}>)|(?<="{SEAL}": "))[0-9a-f]{{16}}'.encode())


def mark_of(shapes: Iterable[Shape]) -> str:
    """The mark of a pre-label with these shapes: sixteen hexadecimal digits of a hash of their names and outlines."""
    return hashlib.sha256(ascii([shape.as_values() for shape in shapes]).encode()).hexdigest()[:16]


def is_seal_whole(file: Path, photo: Path) -> bool | None:
    """Whether a pre-label and its photo are still as they were written. ``None`` for a file that has no seal."""
    text = file.read_bytes().replace(b"\r\n", b"\n")
    seal = _SEAL_VALUE.search(text)
    if seal is None:
        return None
    return seal[0] == _seal_of(_SEAL_VALUE.sub(BLANK_SEAL.encode(), text), file, photo.read_bytes())


def _seal_of(text: bytes, file: Path, encoded_photo: bytes) -> bytes:
    return hashlib.sha256(ascii(file.name).encode() + text + encoded_photo).hexdigest()[:16].encode()


def write_sealed(file: Path, text: bytes, encoded_photo: bytes) -> None:
    """Write a pre-label's ``text``, with its seal in place of the ``BLANK_SEAL`` under its key ``SEAL``."""
    with replacing(file) as scratch:
        scratch.write_bytes(_SEAL_VALUE.sub(_seal_of(text, file, encoded_photo), text))
