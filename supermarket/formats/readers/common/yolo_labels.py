"""A YOLO label file: a row of normalised coordinates for each box or polygon."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from supermarket.formats.findings import Findings
from supermarket.formats.readers.common.photo_labels import MAX_NORMALISED, PhotoLabels
from supermarket.formats.readers.common.text_files import numbered_lines
from supermarket.formats.shapes import Shape, outlined_shape

KEYPOINTS = "rows whose keypoints were passed over"
SIXTH_VALUE = "rows whose sixth value, a score or track number, was passed over"
TRAILING_VALUES = "rows whose last values, a score or track number, were passed over"


def read_yolo_file(
    path: str | Path, class_names: Sequence[str], findings: Findings, keypoint_values: int = 0
) -> PhotoLabels:
    """One photo's boxes and polygons, in fractions of its size. A faulty row is reported to ``findings``.

    A row's class indexes ``class_names``. In a pose dataset, ``keypoint_values`` numbers follow each box.
    """
    place = partial("{}, line {}".format, path)
    shapes = []
    for number, line in numbered_lines(path):
        try:
            shape, passed_over = _parse_row(line, class_names, number, keypoint_values)
        except ValueError as error:
            findings.error(f"{place(number)}: {error}.")
            continue
        shapes.append(shape)
        if passed_over:
            findings.note(passed_over, partial(place, number))
    return PhotoLabels(path, shapes, place, normalised=True)


def parse_row(line: str, class_names: Sequence[str]) -> Shape:
    """The box or polygon of one row, in fractions of the photo. A ``ValueError`` says what is wrong with it."""
    shape, _ = _parse_row(line, class_names, number=0, keypoint_values=0)
    return shape


def _without_extras(values: list[float], keypoint_values: int) -> tuple[list[float], str]:
    """The coordinates among the values after a row's class, and the kind of note for the rest."""
    extras = values[4:]
    if keypoint_values:
        if len(extras) not in (keypoint_values, keypoint_values + 1):
            raise ValueError(f"expected {keypoint_values + 5} values, as kpt_shape says, found {len(values) + 1}")
        return values[:4], KEYPOINTS
    if len(extras) == 1 and _is_score_or_track(extras[0]):
        return values[:4], SIXTH_VALUE
    if len(extras) == 2 and 0 <= extras[0] <= 1 and extras[1].is_integer() and extras[1] > MAX_NORMALISED:
        return values[:4], TRAILING_VALUES
    # A keypoint's third value is 0, 1 or 2 for its visibility. A polygon has neither a 2 nor an odd count.
    flags = set(extras[2::3])
    if extras and len(extras) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2):
        return values[:4], KEYPOINTS
    if len(values) > 6 and len(values) % 2 and _is_score_or_track(values[-1]):
        return values[:-1], TRAILING_VALUES
    return values, ""


def _is_score_or_track(value: float) -> bool:
    return 0 <= value <= 1 or value.is_integer()


def _parse_row(line: str, class_names: Sequence[str], number: int, keypoint_values: int) -> tuple[Shape, str]:
    """The shape of the row on line ``number``, and the kind of note for any values that were passed over."""
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with decimal points between spaces, found {line.strip()[:60]!r}") from None
    passed_over = ""
    if len(values) != 4:
        values, passed_over = _without_extras(values, keypoint_values)
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected 'class x y width height' or a polygon, found {len(values) + 1} values")
    if not label.is_integer() or not 0 <= label < len(class_names):
        raise ValueError(f"class {label:g} is not in the list of classes, whose ids are 0 to {len(class_names) - 1}")
    for value in values:
        if not -MAX_NORMALISED <= value <= MAX_NORMALISED:
            if not math.isfinite(value):
                raise ValueError("a coordinate is not a finite number")
            raise ValueError(f"{value:g} looks like pixels; divide coordinates by the image's width and height")
    name = class_names[int(label)]
    if len(values) == 4:
        x, y, width, height = values
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Shape(name, box, at=number), passed_over
    return outlined_shape(name, np.reshape(values, (-1, 2)), number), passed_over


def format_row(label: int, shape: Shape, size_wh: tuple[int, int]) -> str:
    """The line of a label file for a shape of the class ``label``, in the pixels of a photo of ``size_wh``.

    A shape of one polygon gives a polygon row, and a shape without parts a box row.
    """
    if shape.parts:
        values = (np.asarray(shape.parts[0]) / size_wh).clip(0, 1).ravel().tolist()
    else:
        x0, y0, x1, y1 = shape.box
        width, height = size_wh
        values = [(x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height]
    # Eight decimals hold a thousandth of a pixel in the largest photo.
    return " ".join([str(label), *(f"{value:.8f}" for value in values)]) + "\n"
