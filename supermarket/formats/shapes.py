"""Labelled shapes, whichever tool drew them, and their pixels."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

Box = tuple[float, float, float, float]
"""``x0, y0, x1, y1``."""
Part = np.ndarray | dict[str, Any]
"""A polygon's ``(points, 2)`` corners, or pixels in COCO's run-length encoding."""

# labelme's names for areas that are no object: one not to learn from, and one that erases what lies under it.
IGNORE_NAME = "__ignore__"
BACKGROUND_NAME = "_background_"
# In a mask, a pixel that is neither trained on nor scored.
IGNORE_VALUE = 255
# The class of the pixels outside every shape.
BACKGROUND = "background"


class Shape(NamedTuple):
    """One labelled object of the class ``name``.

    ``parts`` are its polygons or masks, and without any it fills its ``box``. ``crowd`` marks a region of many objects.
    ``at`` is its line or index in its label file, for messages.
    """

    name: str
    box: Box
    parts: tuple[Part, ...] = ()
    crowd: bool = False
    at: int = 0

    def as_values(self) -> list[Any]:
        """The name and the outlines, or else the box, as plain lists for hashing.

        Coordinates are rounded to a hundredth, so they are equal however a tool wrote its numbers.
        """
        if not self.parts:
            return [self.name, [round(float(edge), 2) for edge in self.box]]
        # Adding 0.0 makes floats of whole numbers.
        parts = [part if isinstance(part, dict) else np.round(part + 0.0, 2).tolist() for part in self.parts]
        return [self.name, parts]


def _run_lengths() -> Any:
    from hotcoco import mask  # A store's device predicts without it.

    return mask


def extent(parts: Iterable[Part]) -> Box:
    """The smallest upright box around the polygons and masks in ``parts``."""
    corners = []
    for part in parts:
        if isinstance(part, dict):
            x, y, width, height = _run_lengths().to_bbox(part)
            part = np.array([[x, y], [x + width, y + height]])
        corners.append(part)
    points = np.concatenate(corners)
    x0, y0 = points.min(axis=0).tolist()
    x1, y1 = points.max(axis=0).tolist()
    return x0, y0, x1, y1


def rectangle(box: Box) -> np.ndarray:
    """The ``(4, 2)`` corners of a box, clockwise from the top left."""
    x0, y0, x1, y1 = box
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


def ellipse(centre: tuple[float, float], radii: tuple[float, float]) -> np.ndarray:
    """The ``(n, 2)`` corners of a polygon within a twentieth of a pixel of an upright ellipse.

    It has corners on the axes, so that its box is exact.
    """
    corners_per_quarter = min(1000, math.ceil(2.5 * math.sqrt(max(radii) + 1)))
    angles = np.linspace(0, 2 * math.pi, 4 * corners_per_quarter, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre


def turned(points: np.ndarray, degrees: float, pivot: tuple[float, float]) -> np.ndarray:
    """``(n, 2)`` pixel positions, turned clockwise as seen on the photo about ``pivot``."""
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    # Rounded, so that a quarter turn leaves whole pixels whole.
    return ((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot).round(9)


def outlined_shape(name: str, part: Part, at: int = 0) -> Shape:
    """The object that one polygon or mask outlines."""
    return Shape(name, extent([part]), (part,), at=at)


def box_shape(name: str, box: Box, degrees: float, at: int = 0, pivot: tuple[float, float] | None = None) -> Shape:
    """The object in a box that is turned clockwise by ``degrees`` about ``pivot``, by default its centre.

    A turned box gets its four corners as its outline, and the upright box around them as its ``box``.
    """
    if degrees % 360 == 0:
        return Shape(name, box, at=at)
    centre = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    return outlined_shape(name, turned(rectangle(box), degrees, pivot or centre), at)


def encode_pixels(pixels: np.ndarray) -> dict[str, Any]:
    """A ``(height, width)`` mask of 0 and 1 in COCO's compressed run-length encoding."""
    encoded = _run_lengths().encode(np.asfortranarray(pixels, np.uint8))
    return {"size": list(encoded["size"]), "counts": encoded["counts"].decode()}


def decode_pixels(part: dict[str, Any]) -> np.ndarray:
    """The ``(height, width)`` uint8 mask of 0 and 1 that a run-length encoding stands for."""
    return np.asarray(_run_lengths().decode(part), np.uint8)


def rasterise(shapes: Iterable[Shape], size_wh: tuple[int, int], values: Mapping[str, int]) -> np.ndarray:
    """A ``(height, width)`` uint8 mask of zeros, with each shape painted in the value that ``values`` gives its name.

    Later shapes lie on top. Polygons include their outline, as in labelme.
    """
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
