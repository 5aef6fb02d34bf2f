"""CSV files with a row for each box: SKU-110K's and RetinaNet's, and those whose first row names the columns."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.limits import COCO_FILE_MB
from supermarket.formats.names import clean_name
from supermarket.formats.readers.common.listing import Listing, ListingReader, drawn_names
from supermarket.formats.readers.common.photo_labels import MAX_NORMALISED, PhotoLabels, stated_size
from supermarket.formats.readers.common.text_files import read_text
from supermarket.formats.shapes import Shape

# In the order of a file without a header. Spellings are in lower case, without punctuation.
_HEADINGS = {
    "photo": ("filename", "image", "imagename", "imagepath", "file", "path", "photo"),
    "left": ("xmin", "x1", "left"),
    "top": ("ymin", "y1", "top"),
    "right": ("xmax", "x2", "right"),
    "bottom": ("ymax", "y2", "bottom"),
    "class": ("class", "label", "classname", "labelname", "category"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
}
_EDGES = ("left", "top", "right", "bottom")
_MAX_TITLE_ROWS = 10


class _Layout(NamedTuple):
    """A table's delimiter, the number of its first line of boxes, and the column of each key of ``_HEADINGS``."""

    delimiter: str
    first_line: int
    columns: dict[str, int]


class BoxTableReader(ListingReader):
    """Reads CSV files whose boxes are corners in pixels. A row with a photo and no box marks a background photo."""

    format = "CSV"
    suffix = ".csv"

    @classmethod
    @override
    def recognises(cls, file: Path, ends: str) -> bool:
        return _layout_of(ends) is not None

    @override
    def parse(self, file: Path) -> list[Listing]:
        text = read_text(file, COCO_FILE_MB)
        layout = _layout_of(text[: 2**16])
        if layout is None:
            raise UserError(f"{file} needs the columns filename, xmin, ymin, xmax, ymax and class.")
        place = partial("{}, line {}".format, file)
        shapes: dict[str, list[Shape]] = {}
        sizes: dict[str, tuple[int, int]] = {}
        for number, row in _rows_of(text, layout, file):
            photo = row["photo"]
            if photo not in shapes:
                shapes[photo] = []
                sizes[photo] = stated_size(_decimal(row.get("width")), _decimal(row.get("height")), place(number))
            if not any(row[key] for key in (*_EDGES, "class")):
                continue
            try:
                shapes[photo].append(_shape_of(row, number))
            except ValueError as error:
                self.findings.error(f"{place(number)}: {error}.")
        boxes = [shape.box for drawn in shapes.values() for shape in drawn]
        if boxes and all(max(box) <= MAX_NORMALISED for box in boxes):
            raise UserError(f"{file}: the boxes look like fractions. Multiply them by the photo's width and height.")
        all_labels = [PhotoLabels(file, drawn, place, sizes[photo]) for photo, drawn in shapes.items()]
        return [Listing(file, drawn_names(all_labels), list(shapes), all_labels.copy)]


def _shape_of(row: dict[str, str], number: int) -> Shape:
    try:
        x0, y0, x1, y1 = (float(_decimal(row[edge])) for edge in _EDGES)
    except ValueError:
        raise ValueError("expected four numbers for the box's left, top, right and bottom") from None
    name = clean_name(row["class"])
    if not name:
        raise ValueError("the box has no class")
    return Shape(name, (x0, y0, x1, y1), at=number)


def _decimal(cell: str | None) -> str:
    """A cell with a decimal point for its decimal comma: a spreadsheet in most of Europe writes 4,5 for 4.5."""
    cell = cell or ""
    # Before three digits, a comma could mark thousands. It then stays, and the number is refused.
    if "," in cell and not re.fullmatch(r"[1-9],\d{3}", cell):
        return cell.replace(",", ".")
    return cell


def _rows_of(text: str, layout: _Layout, file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number of each row of boxes, and its cells by the keys of ``_HEADINGS``."""
    rows = csv.reader(io.StringIO(text.lstrip(), newline=None), delimiter=layout.delimiter, skipinitialspace=True)
    blank_lines = text[: len(text) - len(text.lstrip())].count("\n")
    try:
        for cells in rows:
            if rows.line_num < layout.first_line or not "".join(cells).strip():
                continue
            row = {key: cells[at].strip() if at < len(cells) else "" for key, at in layout.columns.items()}
            if not row["photo"]:
                raise UserError(f"{file}, line {blank_lines + rows.line_num}: the row names no photo.")
            yield blank_lines + rows.line_num, row
    except csv.Error as error:
        raise UserError(f"{file}, line {blank_lines + rows.line_num}: {error}.") from error


def _layout_of(start: str) -> _Layout | None:
    """The layout of a table that begins with the text ``start``, or ``None`` if it is no table of boxes.

    The first line that is a header or a box decides, so a title or Excel's ``sep=`` line may come before it.
    """
    for number, line in enumerate(islice(io.StringIO(start.lstrip(), newline=None), _MAX_TITLE_ROWS), 1):
        for delimiter in ",;\t":
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                return None
            if columns := _named_columns(cells):
                return _Layout(delimiter, number + 1, columns)
            if _is_headless_row(cells):
                return _Layout(delimiter, number, {key: at for at, key in enumerate(_HEADINGS)})
            # This is no title, but a row or a header of another kind of table, such as one of x, y, width and height.
            if _names_photo(cells) or len([cell for cell in cells if cell.strip()]) > len(_EDGES):
                return None
    return None


def _named_columns(cells: list[str]) -> dict[str, int] | None:
    headings = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    columns = {}
    for key, spellings in _HEADINGS.items():
        if found := next((spelling for spelling in spellings if spelling in headings), None):
            columns[key] = headings.index(found)
    return columns if columns.keys() >= {"photo", *_EDGES, "class"} else None


def _names_photo(cells: list[str]) -> bool:
    return len(cells) > 1 and is_image_name(re.split(r"[/\\]", cells[0].strip())[-1])


def _is_headless_row(cells: list[str]) -> bool:
    """Whether these cells are a box in SKU-110K's columns.

    One edge may be mistyped, so that the error names its line.
    """
    cells = [cell.strip() for cell in cells]
    if len(cells) < 6 or not _names_photo(cells):
        return False
    has_size_or_none = not any(cells[6:]) or (len(cells) > 7 and not any(cells[8:]))
    numbers = [cell for cell in cells[1:5] if re.fullmatch(r"[-+\d.,eE]*", cell)]
    is_class_among_edges = len(numbers) == 3 and cells[5].replace(".", "").isdecimal()
    return has_size_or_none and len(numbers) >= 3 and not is_class_among_edges
