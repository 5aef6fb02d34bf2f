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
from supermarket.formats.shapes import Part, Shape, ellipse, encode_pixels, extent, rectangle

_WITHOUT_AREA = ("line", "linestrip", "point", "points")


class LabelmeFile(NamedTuple):
    sheet: PhotoLabels
    named_photo: Path | None
    embeds_photo: bool


def read_labelme_file(path: Path, findings: Findings) -> LabelmeFile | None:
    """``None`` for other JSON. Shapes of one label and ``group_id`` are one object."""
    document = read_json(path, LABELME_FILE_MB)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        return None
    size_wh = stated_size(document.get("imageWidth"), document.get("imageHeight"), path)
    place = EntryPlaces(path, rb'"label"\s*:', "shapes")
    objects: dict[object, Shape] = {}
    for index, entry in enumerate(document["shapes"]):
        try:
            kind, name, group = entry.get("shape_type") or "polygon", entry["label"], entry.get("group_id")
            if name is None or not clean_name(str(name)):
                raise ValueError("it has no label")
            if kind in _WITHOUT_AREA or (kind == "polygon" and len(entry["points"]) < 3):
                findings.note(WITHOUT_AREA, partial(place, index))
                continue
            part = _part_of(kind, entry, size_wh, path)
        except (*SHAPE_ERRORS, OSError, UserError) as error:
            findings.error(bad_shape_message(place(index), error))
            continue
        name = clean_name(str(name))
        key = index if group is None else (name, str(group))
        if key in objects:
            parts = (*(objects[key].parts or [rectangle(objects[key].box)]), part)
            objects[key] = objects[key]._replace(box=extent(parts), parts=parts)
        else:
            objects[key] = Shape(name, extent([part]), () if kind == "rectangle" else (part,), at=index)
    named = document.get("imagePath")
    named_photo = absolute(path.parent / written_path(named)) if isinstance(named, str) else None
    ticked = isinstance(flags := document.get("flags"), dict) and flags.get(REVIEWED_FLAG)
    unreviewed = MARK in document and not ticked and document[MARK] == mark_of(objects.values())
    sheet = PhotoLabels(path, list(objects.values()), place, size_wh, unreviewed=unreviewed)
    return LabelmeFile(sheet, named_photo, bool(document.get("imageData")))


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
        canvas = Image.new("L", size_wh)
        canvas.paste(
            open_image(io.BytesIO(base64.b64decode(entry["mask"])), path),
            points.min(axis=0).round().astype(int).tolist(),
        )
        return encode_pixels(np.asarray(canvas) > 0)
    raise ValueError(f"the shape_type {kind!r} is unknown")
