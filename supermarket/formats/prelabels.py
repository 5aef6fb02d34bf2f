"""Label files that a model wrote for people to correct, and telling whether they have.

A file carries a mark: the digest of its shapes as written. labelImg drops the mark on saving. labelme keeps it, so
there a changed shape or the ticked flag ``reviewed`` shows the review.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from supermarket.files import replacing
from supermarket.formats.shapes import Shape

MARK, REVIEWED_FLAG = "model_labelled", "reviewed"


def mark_of(shapes: Iterable[Shape]) -> str:
    return hashlib.sha256(ascii([shape.as_values() for shape in shapes]).encode()).hexdigest()[:16]


def write_for_labelimg(photo: Path, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    for tag, text in (("filename", photo.name), (MARK, mark_of(shapes))):
        add(root, tag).text = text
    add(root, "size", width=size_wh[0], height=size_wh[1], depth=3)
    for shape in shapes:
        x0, y0, x1, y1 = map(int, shape.box)
        add(add(root, "object", name=shape.name, difficult=0), "bndbox", xmin=x0, ymin=y0, xmax=x1, ymax=y1)
    ElementTree.indent(root)
    with replacing(photo.with_suffix(".xml")) as scratch:
        ElementTree.ElementTree(root).write(scratch, encoding="utf-8")


def write_for_labelme(photo: Path, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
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
    about = {"imagePath": photo.name, "imageData": None, "imageWidth": size_wh[0], "imageHeight": size_wh[1]}
    document = {"version": "5.0.0", "flags": {REVIEWED_FLAG: False}, "shapes": entries, MARK: mark_of(shapes), **about}
    with replacing(photo.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
