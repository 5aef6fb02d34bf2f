"""Labelled shapes, whichever tool drew them, and their pixels."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

Box = tuple[float, float, float, float]
Part = np.ndarray | dict[str, Any]
"""A polygon's ``(points, 2)`` corners, or pixels in COCO's run-length encoding."""

# labelme's names for areas that are no object: one not to learn from, and one that erases what lies under it.
IGNORE_NAME, BACKGROUND_NAME = "__ignore__", "_background_"
IGNORE_VALUE = 255
# The class of the pixels outside every shape.
BACKGROUND = "background"


class Shape(NamedTuple):
    """One object. With no ``parts`` it fills its ``box`` (``x0, y0, x1, y1``). ``at`` is its place in its file."""

    name: str
    box: Box
    parts: tuple[Part, ...] = ()
    crowd: bool = False
    at: int = 0

    def as_values(self) -> list[Any]:
        """What was drawn, in plain values that are equal however a tool wrote its numbers."""
        drawn = [part if isinstance(part, dict) else np.round(part + 0.0, 2).tolist() for part in self.parts]
        return [self.name, drawn or [round(float(edge), 2) for edge in self.box]]


def _run_lengths() -> Any:
    from hotcoco import mask  # A store's device predicts without it.

    return mask


def extent(parts: Iterable[Part]) -> Box:
    corners = []
    for part in parts:
        if isinstance(part, dict):
            x, y, width, height = _run_lengths().to_bbox(part)
            part = np.array([[x, y], [x + width, y + height]])
        corners.append(part)
    points = np.concatenate(corners)
    (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return x0, y0, x1, y1


def rectangle(box: Box) -> np.ndarray:
    x0, y0, x1, y1 = box
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


def encode_pixels(pixels: np.ndarray) -> dict[str, Any]:
    encoded = _run_lengths().encode(np.asfortranarray(pixels, np.uint8))
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def decode_pixels(part: dict[str, Any]) -> np.ndarray:
    return np.asarray(_run_lengths().decode(part), np.uint8)


def rasterise(shapes: Iterable[Shape], size_wh: tuple[int, int], values: Mapping[str, int]) -> np.ndarray:
    """Paint each shape's value over zeros, later shapes on top. Polygons include their outline, as in labelme."""
    mask = Image.new("L", size_wh)
    draw = ImageDraw.Draw(mask)
    values = {IGNORE_NAME: IGNORE_VALUE, BACKGROUND_NAME: 0, **values}
    for shape in shapes:
        value = values[shape.name]
        if not shape.parts:
            x0, y0, x1, y1 = map(round, shape.box)
            draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), value)
        for part in shape.parts:
            if isinstance(part, dict):
                mask.paste(value, mask=Image.fromarray(decode_pixels(part) > 0))
            else:
                draw.polygon(part.ravel().tolist(), value, value)
    return np.array(mask)
