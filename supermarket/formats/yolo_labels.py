"""A YOLO label file: a row of normalised coordinates for each box or polygon."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from supermarket.formats.findings import Findings
from supermarket.formats.shapes import Shape, extent
from supermarket.formats.sheets import Sheet
from supermarket.formats.text_files import numbered_lines

# A box may hang over the edge a little; a value past this can only be in pixels.
_LARGEST_NORMALISED = 1.5


def read_yolo_sheet(path: str | Path, class_names: Sequence[str], findings: Findings) -> Sheet:
    shapes, place = [], partial("{}, line {}".format, path)
    for number, line in numbered_lines(path):
        try:
            shapes.append(parse_row(line, class_names, number))
        except ValueError as error:
            findings.error(f"{place(number)}: {error}.")
    return Sheet(path, shapes, place, normalised=True)


def parse_row(line: str, class_names: Sequence[str], number: int = 0) -> Shape:
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with decimal points between spaces, found {line.strip()[:60]!r}") from None
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected 'class x y width height' or a polygon, found {len(values) + 1} values")
    if not label.is_integer() or not 0 <= label < len(class_names):
        raise ValueError(f"class {label:g} is not in the list of classes, whose ids are 0 to {len(class_names) - 1}")
    for value in values:
        if not -_LARGEST_NORMALISED <= value <= _LARGEST_NORMALISED:
            if not math.isfinite(value):
                raise ValueError("a coordinate is not a finite number")
            raise ValueError(f"{value:g} looks like pixels; divide coordinates by the image's width and height")
    name = class_names[int(label)]
    if len(values) == 4:
        x, y, width, height = values
        return Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), (), False, number)
    parts = (np.reshape(values, (-1, 2)),)
    return Shape(name, extent(parts), parts, False, number)


def format_row(label: int, shape: Shape, size_wh: tuple[int, int]) -> str:
    """A polygon row for a shape of one polygon, and a box row for a shape with no parts."""
    if shape.parts:
        values = (np.asarray(shape.parts[0]) / size_wh).clip(0, 1).ravel().tolist()
    else:
        (x0, y0, x1, y1), (width, height) = shape.box, size_wh
        values = [(x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height]
    # Eight decimals hold a thousandth of a pixel in the largest photo.
    return " ".join([str(label), *(f"{value:.8f}" for value in values)]) + "\n"
