"""A Pascal VOC XML file, as labelImg, CVAT and Roboflow save it."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from supermarket.formats.findings import Findings
from supermarket.formats.names import clean_name
from supermarket.formats.prelabels import MARK, mark_of
from supermarket.formats.readers.common.photo_labels import PhotoLabels, stated_size
from supermarket.formats.readers.common.text_files import EntryPlaces, read_xml
from supermarket.formats.shapes import Shape, box_shape, outlined_shape

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc_file(path: Path, findings: Findings) -> PhotoLabels | None:
    """One photo's labels from a VOC file, in pixels, or ``None`` for other XML.

    A faulty object is reported to ``findings``. The file's ``filename`` and ``path`` go stale, so they are not read.
    """
    root = read_xml(path)
    if root.tag != "annotation":
        return None
    place = EntryPlaces(path, rb"<object[\s>/]", "object")
    shapes = []
    for index, entry in enumerate(root.findall("object")):
        try:
            shape = _shape_of(entry, index)
        except ValueError:
            findings.error(
                f"{place(index)}: expected a bndbox with the numbers {', '.join(_CORNERS)} and, if any, "
                "a polygon of x and y numbers."
            )
            continue
        if shape.name:
            shapes.append(shape)
        else:
            findings.error(f"{place(index)}: the object has no name.")
    size = root.find("size")
    stated_wh = (0, 0)
    if size is not None:
        stated_wh = stated_size(size.findtext("width"), size.findtext("height"), path)
    mark = root.findtext(MARK)
    unreviewed = mark is not None and mark == mark_of(shapes) and root.get("verified") != "yes"
    return PhotoLabels(path, shapes, place, stated_wh, unreviewed=unreviewed)


def _shape_of(entry: Element, index: int) -> Shape:
    name = clean_name(entry.findtext("name", ""))
    box = entry.find("bndbox")
    outline = _outline_of(entry)
    if box is None:
        if outline is None:
            raise ValueError("it has neither a box nor a polygon")
        return outlined_shape(name, outline, index)
    x0, y0, x1, y1 = (float(box.findtext(corner, "")) for corner in _CORNERS)
    if outline is not None:
        return Shape(name, (x0, y0, x1, y1), (outline,), at=index)
    return box_shape(name, (x0, y0, x1, y1), _rotation_of(entry), index)


def _outline_of(entry: Element) -> np.ndarray | None:
    """The ``(n, 2)`` corners of an object's polygon, or ``None`` if it has none with an area.

    They are written as ``x1``, ``y1``, ``x2`` and so on, or as an ``x`` and a ``y`` in each ``pt`` or ``point``.
    """
    polygon = entry.find("polygon")
    if polygon is None:
        return None
    corners = [(point.findtext("x", ""), point.findtext("y", "")) for point in polygon if len(point)]
    texts = {element.tag: element.text or "" for element in polygon}
    numbers = sorted(int(tag[1:]) for tag in texts if tag.startswith("x") and tag[1:].isdecimal())
    corners += [(texts[f"x{number}"], texts.get(f"y{number}", "")) for number in numbers]
    points = np.array([(float(x), float(y)) for x, y in corners])
    if not np.isfinite(points).all():
        raise ValueError
    return points if len(points) > 2 else None


def _rotation_of(entry: Element) -> float:
    """A box's rotation in degrees, which CVAT keeps among its attributes."""
    for attributes in entry.findall("attributes"):
        for field in attributes:
            if field.findtext("name") == "rotation":
                return float(field.findtext("value") or 0)
    return 0
