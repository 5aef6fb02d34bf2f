"""Writing a model's boxes as Pascal VOC XML, for people to correct in labelImg."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from supermarket.formats.prelabels import BLANK_SEAL, MARK, SEAL, mark_of, write_sealed
from supermarket.formats.shapes import Shape


def write_for_labelimg(photo: Path, encoded_photo: bytes, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
    """Write the shapes' boxes, in whole pixels, as a marked and sealed pre-label beside ``photo``.

    The photo's contents are, or will be, ``encoded_photo``.
    """
    width, height = size_wh
    root = ElementTree.Element("annotation")
    _add_texts(root, {"filename": photo.name, MARK: mark_of(shapes), SEAL: BLANK_SEAL})
    _add_texts(ElementTree.SubElement(root, "size"), {"width": width, "height": height, "depth": 3})
    for shape in shapes:
        x0, y0, x1, y1 = map(int, shape.box)
        entry = ElementTree.SubElement(root, "object")
        _add_texts(entry, {"name": shape.name, "difficult": 0})
        _add_texts(ElementTree.SubElement(entry, "bndbox"), {"xmin": x0, "ymin": y0, "xmax": x1, "ymax": y1})
    ElementTree.indent(root)
    write_sealed(photo.with_suffix(".xml"), ElementTree.tostring(root, encoding="utf-8"), encoded_photo)


def _add_texts(parent: ElementTree.Element, values_by_tag: dict[str, object]) -> None:
    for tag, value in values_by_tag.items():
        ElementTree.SubElement(parent, tag).text = str(value)
