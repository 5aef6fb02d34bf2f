"""A labelme JSON file."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import open_image
from supermarket.formats.limits import LABELME_FILE_MB, MAX_PIXELS
from supermarket.formats.names import clean_name
from supermarket.formats.paths import absolute, written_path
from supermarket.formats.prelabels import MARK, REVIEWED_FLAG, mark_of
from supermarket.formats.readers.common.photo_labels import (
    SHAPE_ERRORS,
    WITHOUT_AREA,
    PhotoLabels,
    bad_shape_message,
    stated_size,
)
from supermarket.formats.readers.common.text_files import EntryPlaces, read_json
from supermarket.formats.shapes import Part, Shape, ellipse, encode_pixels, extent, outlined_shape, rectangle

_WITHOUT_AREA = ("line", "linestrip", "point", "points")


class LabelmeFile(NamedTuple):
    """What a labelme file holds: a photo's labels, the photo that ``imagePath`` names, and whether it embeds one."""

    labels: PhotoLabels
    named_photo: Path | None
    embeds_photo: bool


def read_labelme_file(path: Path, findings: Findings) -> LabelmeFile | None:
    """One photo's labels from a labelme file, in pixels, or ``None`` for other JSON.

    Shapes of one label and ``group_id`` are one object. A faulty shape is reported to ``findings``.
    """
    document = read_json(path, LABELME_FILE_MB)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        return None
    size_wh = stated_size(document.get("imageWidth"), document.get("imageHeight"), path)
    place = EntryPlaces(path, rb'"label"\s*:', "shapes")
    shapes = _objects_of(document["shapes"], size_wh, place, findings)

    flags = document.get("flags")
    is_ticked = isinstance(flags, dict) and flags.get(REVIEWED_FLAG)
    unreviewed = MARK in document and not is_ticked and document[MARK] == mark_of(shapes)
    labels = PhotoLabels(path, shapes, place, size_wh, unreviewed=unreviewed)

    written = document.get("imagePath")
    named_photo = absolute(path.parent / written_path(written)) if isinstance(written, str) else None
    return LabelmeFile(labels, named_photo, embeds_photo=bool(document.get("imageData")))


def _objects_of(entries: list[Any], size_wh: tuple[int, int], place: EntryPlaces, findings: Findings) -> list[Shape]:
    objects: dict[object, Shape] = {}
    for index, entry in enumerate(entries):
        try:
            kind = entry.get("shape_type") or "polygon"
            name = "" if entry["label"] is None else clean_name(str(entry["label"]))
            if not name:
                raise ValueError("it has no label")
            if kind in _WITHOUT_AREA or (kind == "polygon" and len(entry["points"]) < 3):
                findings.note(WITHOUT_AREA, partial(place, index))
                continue
            part = _part_of(kind, entry, size_wh, place.path)
        except (*SHAPE_ERRORS, OSError, UserError) as error:
            findings.error(bad_shape_message(place(index), error))
            continue
        group = entry.get("group_id")
        key = index if group is None else (name, str(group))
        if key in objects:
            objects[key] = _with_part(objects[key], part)
        elif kind == "rectangle":
            objects[key] = Shape(name, extent([part]), at=index)
        else:
            objects[key] = outlined_shape(name, part, index)
    return list(objects.values())


def _with_part(shape: Shape, part: Part) -> Shape:
    """``shape`` with one more part. A plain box first becomes a rectangular outline."""
    earlier_parts = shape.parts or (rectangle(shape.box),)
    parts = (*earlier_parts, part)
    return shape._replace(box=extent(parts), parts=parts)


def _part_of(kind: str, entry: dict[str, Any], size_wh: tuple[int, int], path: Path) -> Part:
    points = np.array(entry["points"], np.float64)
    if points.shape[1:] != (2,) or len(points) < 2 or not np.isfinite(points).all():
        raise ValueError("its points are not pairs of numbers")
    if kind in ("polygon", "oriented_rectangle"):
        return points
    if kind == "rectangle":
        return rectangle(extent([points]))
    if kind == "circle":
        radius = math.dist(*points[:2])
        return ellipse(points[0], (radius, radius))
    if kind == "mask":
        if not 0 < size_wh[0] * size_wh[1] <= MAX_PIXELS:
            raise ValueError("a mask needs the file's imageWidth and imageHeight")
        patch = open_image(io.BytesIO(base64.b64decode(entry["mask"])), path)
        top_left = points.min(axis=0).round().astype(int).tolist()
        canvas = Image.new("L", size_wh)
        canvas.paste(patch, top_left)
        return encode_pixels(np.asarray(canvas) > 0)
    raise ValueError(f"the shape_type {kind!r} is unknown")
