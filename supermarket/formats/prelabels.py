"""Label files that a model wrote for people to correct, and telling whether they have.

A file carries a mark: the digest of its shapes as written. labelImg drops the mark on saving. labelme keeps it, so
there a changed shape or the ticked flag ``reviewed`` shows the review.

It also carries a seal: the digest of the whole file and its photo, which shows that nobody has changed either.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from supermarket.formats.shapes import Shape
from supermarket.support.files import replacing

MARK = "model_labelled"
REVIEWED_FLAG = "reviewed"
_SEAL = "model_seal"
_BLANK_SEAL = "0" * 16
_SEAL_VALUE = re.compile(rf'(?:(?<=<{_SEAL}>)|(?<="{_SEAL}": "))[0-9a-f]{{16}}'.encode())


def mark_of(shapes: Iterable[Shape]) -> str:
    """The mark of a pre-label with these shapes: sixteen hexadecimal digits of a hash of their names and outlines."""
    return hashlib.sha256(ascii([shape.as_values() for shape in shapes]).encode()).hexdigest()[:16]


def is_seal_whole(file: Path, photo: Path) -> bool | None:
    """Whether a pre-label and its photo are still as they were written. ``None`` for a file that has no seal."""
    text = file.read_bytes().replace(b"\r\n", b"\n")
    seal = _SEAL_VALUE.search(text)
    if seal is None:
        return None
    return seal[0] == _seal_of(_SEAL_VALUE.sub(_BLANK_SEAL.encode(), text), file, photo.read_bytes())


def _seal_of(text: bytes, file: Path, encoded_photo: bytes) -> bytes:
    return hashlib.sha256(ascii(file.name).encode() + text + encoded_photo).hexdigest()[:16].encode()


def _write_sealed(file: Path, text: bytes, encoded_photo: bytes) -> None:
    with replacing(file) as scratch:
        scratch.write_bytes(_SEAL_VALUE.sub(_seal_of(text, file, encoded_photo), text))


def write_for_labelimg(photo: Path, encoded_photo: bytes, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
    """Write a Pascal VOC XML file beside ``photo``, whose contents are or will be ``encoded_photo``."""

    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    for tag, text in (("filename", photo.name), (MARK, mark_of(shapes)), (_SEAL, _BLANK_SEAL)):
        add(root, tag).text = text
    add(root, "size", width=size_wh[0], height=size_wh[1], depth=3)
    for shape in shapes:
        x0, y0, x1, y1 = map(int, shape.box)
        entry = add(root, "object", name=shape.name, difficult=0)
        add(entry, "bndbox", xmin=x0, ymin=y0, xmax=x1, ymax=y1)
    ElementTree.indent(root)
    _write_sealed(photo.with_suffix(".xml"), ElementTree.tostring(root, encoding="utf-8"), encoded_photo)


def write_for_labelme(photo: Path, encoded_photo: bytes, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
    """Write a labelme JSON file beside ``photo``, whose contents are or will be ``encoded_photo``."""
    entries = [
        {
            "label": shape.name,
            "points": np.reshape(np.asarray(shape.parts or shape.box, float), (-1, 2)).tolist(),
            "group_id": None,
            "shape_type": "polygon" if shape.parts else "rectangle",
            "flags": {},
        }
        for shape in shapes
    ]
    document = {
        "version": "5.0.0",
        "flags": {REVIEWED_FLAG: False},
        "shapes": entries,
        MARK: mark_of(shapes),
        _SEAL: _BLANK_SEAL,
        "imagePath": photo.name,
        "imageData": None,
        "imageWidth": size_wh[0],
        "imageHeight": size_wh[1],
    }
    _write_sealed(photo.with_suffix(".json"), json.dumps(document, ensure_ascii=False).encode(), encoded_photo)
