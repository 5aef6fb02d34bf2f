"""A Pascal VOC XML file, as labelImg saves it."""

from pathlib import Path
from xml.etree import ElementTree

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.limits import read_limited
from supermarket.formats.names import clean_name
from supermarket.formats.prelabels import MARK, mark_of
from supermarket.formats.shapes import Shape
from supermarket.formats.sheets import Sheet, stated_size
from supermarket.formats.text_files import EntryPlaces

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc_sheet(path: Path, findings: Findings) -> Sheet | None:
    """``None`` for other XML. The file's ``filename`` and ``path`` go stale, so they are not read."""
    try:
        root = ElementTree.fromstring(read_limited(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML in UTF-8: {error}.") from error
    if root.tag != "annotation":
        return None
    shapes, place = [], EntryPlaces(path, rb"<object[\s>/]", "object")
    for index, entry in enumerate(root.findall("object")):
        name, box = clean_name(entry.findtext("name", "")), entry.find("bndbox")
        try:
            x0, y0, x1, y1 = (float("" if box is None else box.findtext(corner, "")) for corner in _CORNERS)
        except ValueError:
            findings.error(f"{place(index)}: expected a bndbox with the numbers {', '.join(_CORNERS)}.")
            continue
        if name:
            shapes.append(Shape(name, (x0, y0, x1, y1), at=index))
        else:
            findings.error(f"{place(index)}: the object has no name.")
    size = root.find("size")
    stated_wh = (0, 0) if size is None else stated_size(size.findtext("width"), size.findtext("height"), path)
    unreviewed = root.findtext(MARK) is not None and root.findtext(MARK) == mark_of(shapes)
    return Sheet(path, shapes, place, stated_wh, unreviewed=unreviewed and root.get("verified") != "yes")
