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
from supermarket.formats.shapes import BACKGROUND_NAME, IGNORE_NAME, Part, Shape, decode_pixels, encode_pixels, extent

CLIPPED, EMPTY, REPEATED = "boxes clipped to the image", "boxes dropped for having no area", "duplicate boxes dropped"
WITHOUT_AREA = "lines and points passed over, having no area"
# What parsing a shape raises where a file holds something else than its format says.
SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
# A box may hang over the edge a little; a value past this can only be in pixels.
MAX_NORMALISED = 1.5
# Rounded label files put an edge a hair outside the image; that is not worth a report.
_UNREPORTED_OVERHANG_PX = 0.5


class PhotoLabels(NamedTuple):
    """``place`` names a shape's ``at`` for a message. A ``stated_wh`` of 0 means that the file does not say."""

    file: str | Path | None = None
    shapes: Sequence[Shape] = ()
    place: Callable[[int], str] = str
    stated_wh: tuple[int, int] = (0, 0)
    normalised: bool = False
    unreviewed: bool = False


def stated_size(width: object, height: object, where: object) -> tuple[int, int]:
    try:
        return round(float(str(width or 0))), round(float(str(height or 0)))
    except (ValueError, OverflowError) as error:
        raise UserError(f"{where}: the width and height, {width!r} and {height!r}, are not numbers.") from error


def bad_shape_message(place: str, error: Exception) -> str:
    """Says why the shape at ``place`` cannot be read, given one of ``SHAPE_ERRORS``."""
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return f"{place}: cannot read the shape: {cause}."


def make_record(
    image: Path,
    header: ImageHeader,
    sheet: PhotoLabels,
    ids: Mapping[str, int],
    findings: Findings,
    mask: Path | None = None,
) -> Record:
    """Clip boxes to the upright photo, and drop empty and repeated ones."""
    width, height = header.upright_wh
    scale_x, scale_y = (width, height) if sheet.normalised else (1, 1)
    # Plain Python: a photo has too few boxes to pay for numpy's calls.
    kept: dict[tuple[str, float, float, float, float, bool], Shape] = {}
    for shape in _on_upright_photo(sheet, header, image):
        x0, y0, x1, y1 = shape.box
        x0, y0, x1, y1 = x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y
        if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
            if not math.isfinite(x0 + y0 + x1 + y1):
                findings.error(f"{sheet.place(shape.at)}: a coordinate is not a finite number.")
                continue
            # A box dragged backwards has its corners swapped.
            (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
            overhang = max(-x0, -y0, x1 - width, y1 - height)
            x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
            if x0 >= x1 or y0 >= y1:
                findings.note(EMPTY, partial(sheet.place, shape.at))
                continue
            if overhang > _UNREPORTED_OVERHANG_PX:
                findings.note(CLIPPED, partial(sheet.place, shape.at))
        key = (shape.name, x0, y0, x1, y1, shape.crowd)
        if key in kept:
            findings.note(REPEATED, partial(sheet.place, shape.at))
        else:
            kept[key] = shape
    objects = [key for key in kept if key[0] not in (IGNORE_NAME, BACKGROUND_NAME) or key[0] in ids]
    outlines: tuple[Shape, ...] = ()
    if len(objects) < len(kept) or any(shape.parts for shape in kept.values()):
        outlines = tuple(shape._replace(box=key[1:5]) for key, shape in kept.items())
    if sheet.normalised:
        outlines = tuple(shape._replace(parts=scaled_parts(shape, (width, height))) for shape in outlines)
    return Record(
        image,
        (width, height),
        np.array([key[1:5] for key in objects], np.float32).reshape(-1, 4),
        np.array([ids[key[0]] for key in objects], np.int64),
        np.array([key[5] for key in objects], bool),
        outlines,
        mask,
    )


def scaled_parts(shape: Shape, size_wh: tuple[int, int]) -> tuple[Part, ...]:
    """A shape's outlines in pixels, given in fractions of the photo. A mask is in pixels already."""
    return tuple(part if isinstance(part, dict) else part * size_wh for part in shape.parts)


def _on_upright_photo(sheet: PhotoLabels, header: ImageHeader, image: Path) -> Sequence[Shape]:
    if not all(sheet.stated_wh) or sheet.stated_wh == header.upright_wh:
        return sheet.shapes
    if sheet.stated_wh != header.stored_wh:
        sizes = ["{}x{}".format(*size) for size in (sheet.stated_wh, header.upright_wh)]
        raise UserError(
            f"{sheet.file} says that {image} is {sizes[0]}, but it is {sizes[1]}. "
            "Was it resized or turned after labelling?"
        )
    # The tool showed the stored pixels and not the EXIF rotation, so the labels turn with the photo.
    return [
        shape._replace(
            box=extent([header.points_upright(np.reshape(shape.box, (2, 2)))]),
            parts=tuple(
                encode_pixels(header.pixels_upright(decode_pixels(part)))
                if isinstance(part, dict)
                else header.points_upright(part)
                for part in shape.parts
            ),
        )
        for shape in sheet.shapes
    ]
