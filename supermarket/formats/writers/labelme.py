"""Writing a model's boxes or outlines as labelme's JSON, for people to correct."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.formats.prelabels import BLANK_SEAL, MARK, REVIEWED_FLAG, SEAL, mark_of, write_sealed
from supermarket.formats.shapes import Shape


def write_for_labelme(photo: Path, encoded_photo: bytes, size_wh: tuple[int, int], shapes: Sequence[Shape]) -> None:
    """Write the shapes, each a box or one polygon in pixels, as a marked and sealed pre-label beside ``photo``.

    The photo's contents are, or will be, ``encoded_photo``.
    """
    width, height = size_wh
    document = {
        "version": "5.0.0",
        "flags": {REVIEWED_FLAG: False},
        "shapes": [_entry_of(shape) for shape in shapes],
        MARK: mark_of(shapes),
        SEAL: BLANK_SEAL,
        "imagePath": photo.name,
        "imageData": None,
        "imageWidth": width,
        "imageHeight": height,
    }
    write_sealed(photo.with_suffix(".json"), json.dumps(document, ensure_ascii=False).encode(), encoded_photo)


def _entry_of(shape: Shape) -> dict[str, Any]:
    # A rectangle's points are two opposite corners.
    points = np.asarray(shape.parts or shape.box, float).reshape(-1, 2)
    return {
        "label": shape.name,
        "points": points.tolist(),
        "group_id": None,
        "shape_type": "polygon" if shape.parts else "rectangle",
        "flags": {},
    }
