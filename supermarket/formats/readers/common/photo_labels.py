"""One photo's labels as its file states them, and the checks that make a record of them in any format."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.orientation import ImageHeader
from supermarket.formats.records import Record
from supermarket.formats.shapes import (
    BACKGROUND_NAME,
    IGNORE_NAME,
    Box,
    Part,
    Shape,
    decode_pixels,
    encode_pixels,
    extent,
)

CLIPPED = "boxes clipped to the image"
EMPTY = "boxes dropped for having no area"
REPEATED = "duplicate boxes dropped"
WITHOUT_AREA = "lines and points passed over, having no area"
# What parsing a shape raises where a file holds something else than its format says.
SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
# A box may hang over the edge a little; a value past this can only be in pixels.
MAX_NORMALISED = 1.5
# Rounded label files put an edge a hair outside the image; that is not worth a report.
_UNREPORTED_OVERHANG_PX = 0.5


class PhotoLabels(NamedTuple):
    """One photo's labels as its label file states them, before any check. The default is a photo without objects.

    Attributes:
        file: The label file.
        shapes: The objects, in drawing order.
        place: Turns a shape's ``at`` into text for a message, such as ``a.txt, line 3``.
        stated_wh: The photo's width and height according to the file, or 0 where it does not say.
        normalised: Whether coordinates are fractions of the photo's size, and not pixels.
        unreviewed: Whether these are a model's pre-labels that nobody has reviewed.
    """

    file: str | Path | None = None
    shapes: Sequence[Shape] = ()
    place: Callable[[int], str] = str
    stated_wh: tuple[int, int] = (0, 0)
    normalised: bool = False
    unreviewed: bool = False


def stated_size(width: object, height: object, where: object) -> tuple[int, int]:
    """A label file's width and height as whole pixels, with 0 for a missing one.

    Raises a ``UserError`` that names ``where`` if one is not a number.
    """
    try:
        return round(float(str(width or 0))), round(float(str(height or 0)))
    except (ValueError, OverflowError) as error:
        raise UserError(f"{where}: the width and height, {width!r} and {height!r}, are not numbers.") from error


def bad_shape_message(place: str, error: Exception) -> str:
    """The message that says why the shape at ``place`` cannot be read, given one of ``SHAPE_ERRORS``."""
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return f"{place}: cannot read the shape: {cause}."


def make_record(
    image: Path,
    header: ImageHeader,
    labels: PhotoLabels,
    ids: Mapping[str, int],
    findings: Findings,
    mask: Path | None = None,
) -> Record:
    """The record of a photo, whose labels are turned, scaled and clipped to its upright pixels.

    ``ids`` gives each class name its index. Boxes without area and repeated ones are dropped, and noted in
    ``findings``. Raises ``UserError`` if the label file states a size that is not the photo's.
    """
    size_wh = header.upright_wh
    kept = _checked_shapes(_on_upright_photo(labels, header, image), labels, size_wh, findings)
    names = []
    boxes = []
    crowd = []
    for name, box, is_crowd in kept:
        # labelme's two special names mark areas of a mask, and are no objects.
        if name in ids or name not in (IGNORE_NAME, BACKGROUND_NAME):
            names.append(name)
            boxes.append(box)
            crowd.append(is_crowd)
    outlines: tuple[Shape, ...] = ()
    if len(boxes) < len(kept) or any(shape.parts for shape in kept.values()):
        outlines = tuple(shape._replace(box=box) for (_, box, _), shape in kept.items())
    if labels.normalised:
        outlines = tuple(shape._replace(parts=scaled_parts(shape, size_wh)) for shape in outlines)
    return Record(
        image=image,
        size_wh=size_wh,
        boxes=np.array(boxes, np.float32).reshape(-1, 4),
        labels=np.array([ids[name] for name in names], np.int64),
        crowd=np.array(crowd, bool),
        outlines=outlines,
        mask=mask,
    )


def _checked_shapes(
    shapes: Sequence[Shape], labels: PhotoLabels, size_wh: tuple[int, int], findings: Findings
) -> dict[tuple[str, Box, bool], Shape]:
    """The shapes that have an area and are no repeats, by their name, clipped box in pixels and crowd flag."""
    width, height = size_wh
    scale_x, scale_y = size_wh if labels.normalised else (1, 1)
    # Plain Python: a photo has too few boxes to pay for numpy's calls.
    kept = {}
    for shape in shapes:
        x0, y0, x1, y1 = shape.box
        x0, y0, x1, y1 = x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y
        if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
            if not math.isfinite(x0 + y0 + x1 + y1):
                findings.error(f"{labels.place(shape.at)}: a coordinate is not a finite number.")
                continue
            # A box dragged backwards has its corners swapped.
            x0, x1 = sorted((x0, x1))
            y0, y1 = sorted((y0, y1))
            overhang = max(-x0, -y0, x1 - width, y1 - height)
            x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
            if x0 >= x1 or y0 >= y1:
                findings.note(EMPTY, partial(labels.place, shape.at))
                continue
            if overhang > _UNREPORTED_OVERHANG_PX:
                findings.note(CLIPPED, partial(labels.place, shape.at))
        key = (shape.name, (x0, y0, x1, y1), shape.crowd)
        if key in kept:
            findings.note(REPEATED, partial(labels.place, shape.at))
        else:
            kept[key] = shape
    return kept


def scaled_parts(shape: Shape, size_wh: tuple[int, int]) -> tuple[Part, ...]:
    """The parts of a shape whose polygons are in fractions of the photo, in pixels. A mask is in pixels already."""
    return tuple(part if isinstance(part, dict) else part * size_wh for part in shape.parts)


def _on_upright_photo(labels: PhotoLabels, header: ImageHeader, image: Path) -> Sequence[Shape]:
    """The shapes, turned with the photo if they were drawn on its stored pixels and not on its EXIF rotation."""
    if not all(labels.stated_wh) or labels.stated_wh == header.upright_wh:
        return labels.shapes
    if labels.stated_wh != header.stored_wh:
        stated = "{}x{}".format(*labels.stated_wh)
        actual = "{}x{}".format(*header.upright_wh)
        raise UserError(
            f"{labels.file} says that {image} is {stated}, but it is {actual}. "
            "Was it resized or turned after labelling?"
        )
    return [_upright_shape(shape, header) for shape in labels.shapes]


def _upright_shape(shape: Shape, header: ImageHeader) -> Shape:
    parts: list[Part] = []
    for part in shape.parts:
        if isinstance(part, dict):
            parts.append(encode_pixels(header.pixels_upright(decode_pixels(part))))
        else:
            parts.append(header.points_upright(part))
    corners = header.points_upright(np.reshape(shape.box, (2, 2)))
    return shape._replace(box=extent([corners]), parts=tuple(parts))
