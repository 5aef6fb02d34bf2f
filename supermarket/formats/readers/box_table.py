"""CSV files with a row for each box: SKU-110K's and RetinaNet's, and those whose first row names the columns."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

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
    delimiter: str
    first_line: int
    columns: dict[str, int]


class BoxTableReader(ListingReader):
    """Boxes are corners in pixels. A row with a photo and no box marks a background photo."""

    format, suffix = "CSV", ".csv"

    @classmethod
    def recognises(cls, file: Path, ends: str) -> bool:
        return _layout_of(ends) is not None

    def parse(self, file: Path) -> list[Listing]:
        text = read_text(file, COCO_FILE_MB)
        layout = _layout_of(text[: 2**16])
        if layout is None:
            raise UserError(f"{file} needs the columns filename, xmin, ymin, xmax, ymax and class.")
        place = partial("{}, line {}".format, file)
        shapes: dict[str, list[Shape]] = {}
        sizes: dict[str, tuple[int, int]] = {}
        for number, row in _rows_of(text, layout, file):
            if row["photo"] not in shapes:
                sizes[row["photo"]] = stated_size(
                    _decimal(row.get("width")), _decimal(row.get("height")), place(number)
                )
            drawn = shapes.setdefault(row["photo"], [])
            if not any(row[key] for key in (*_EDGES, "class")):
                continue
            try:
                x0, y0, x1, y1 = (float(_decimal(row[edge])) for edge in _EDGES)
            except ValueError:
                self.findings.error(
                    f"{place(number)}: expected four numbers for the box's left, top, right and bottom."
                )
                continue
            if name := clean_name(row["class"]):
                drawn.append(Shape(name, (x0, y0, x1, y1), at=number))
            else:
                self.findings.error(f"{place(number)}: the box has no class.")
        boxes = [shape.box for drawn in shapes.values() for shape in drawn]
        if boxes and all(max(box) <= MAX_NORMALISED for box in boxes):
            raise UserError(f"{file}: the boxes look like fractions. Multiply them by the photo's width and height.")
        sheets = [PhotoLabels(file, drawn, place, sizes[photo]) for photo, drawn in shapes.items()]
        return [Listing(file, drawn_names(sheets), list(shapes), sheets.copy)]


def _decimal(cell: str | None) -> str:
    """A spreadsheet in most of Europe writes 4,5 for 4.5. Before three digits, a comma could mark thousands."""
    cell = cell or ""
    return cell.replace(",", ".") if "," in cell and not re.fullmatch(r"[1-9],\d{3}", cell) else cell


def _rows_of(text: str, layout: _Layout, file: Path) -> Iterator[tuple[int, dict[str, str]]]:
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
    """From the first line that is a header or a box, so that a title or Excel's ``sep=`` line may come before it."""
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
            # Neither a box nor a header that we do not know, such as one of x, y, width and height, is a title.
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
    """One edge may be mistyped, so that the error names its line."""
    cells = [cell.strip() for cell in cells]
    if len(cells) < 6 or not _names_photo(cells):
        return False
    has_size_or_none = not any(cells[6:]) or (len(cells) > 7 and not any(cells[8:]))
    numbers = [cell for cell in cells[1:5] if re.fullmatch(r"[-+\d.,eE]*", cell)]
    is_class_among_edges = len(numbers) == 3 and cells[5].replace(".", "").isdecimal()
    return has_size_or_none and len(numbers) >= 3 and not is_class_among_edges
