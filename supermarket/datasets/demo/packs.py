"""Pictures of single products."""

from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from supermarket.datasets.demo.catalogue import BLACK, WHITE, Product, Rgb
from supermarket.runtime.outputs.drawing import FONT_FILE

_OVERSAMPLING = 4
_METAL = (190, 192, 198)
# The right half of each outline from top to bottom, as (distance from the middle, height), both as fractions.
_OUTLINES = {
    "box": [(0.5, 0), (0.5, 1)],
    "can": [(0.42, 0), (0.5, 0.08), (0.5, 0.93), (0.43, 1)],
    "jar": [(0.42, 0), (0.42, 0.17), (0.5, 0.27), (0.5, 0.94), (0.43, 1)],
    "bottle": [(0.2, 0), (0.2, 0.14), (0.42, 0.27), (0.5, 0.37), (0.5, 0.96), (0.4, 1)],
    "carton": [(0.42, 0), (0.42, 0.05), (0.5, 0.18), (0.5, 1)],
    "bag": [(0.5, 0), (0.49, 0.06), (0.44, 0.14), (0.47, 0.5), (0.44, 0.86), (0.49, 0.94), (0.5, 1)],
}
# Where the band lies, and how far down the lid or seam reaches.
_BANDS = {"bottle": (0.45, 0.75), "jar": (0.38, 0.78), "can": (0.3, 0.7)}
_TOPS = {"can": 0.07, "jar": 0.17, "bottle": 0.1, "carton": 0.05, "bag": 0.06}


def _ink_on(colour: Rgb) -> Rgb:
    return BLACK if sum(colour) > 420 else WHITE


@cache
def pack_picture(product: Product) -> np.ndarray:
    """A large BGRA picture of the pack's front."""
    width, height = (side * _OVERSAMPLING for side in product.size_wh)
    front = Image.new("RGB", (width, height), product.body)
    draw = ImageDraw.Draw(front)
    lies_flat = width > height
    top, bottom = (0.25, 0.75) if lies_flat else _BANDS.get(product.shape, (0.24, 0.5))
    margin = 0.15 * width if lies_flat else 0
    draw.rectangle((margin, top * height, width - margin, bottom * height), product.band)
    brand = product.name.partition("_")[0].upper()
    font_size = min(0.8 * (bottom - top) * height, 1.35 * (width - 2 * margin) / len(brand))
    font = ImageFont.truetype(FONT_FILE, font_size)
    ink = _ink_on(product.band)
    draw.text((width / 2, (top + bottom) / 2 * height), brand, ink, font, "mm", stroke_width=1, stroke_fill=ink)
    if not lies_flat and product.shape not in _BANDS:
        radius, centre = min(0.26 * width, 0.15 * height), 0.72 * height
        emblem = (width / 2 - radius, centre - radius, width / 2 + radius, centre + radius)
        draw.ellipse(emblem, product.band, _ink_on(product.body), _OVERSAMPLING)
    if product.shape in _TOPS:
        draw.rectangle((0, 0, width, _TOPS[product.shape] * height), _METAL if product.shape == "can" else product.band)

    half = np.array(_OUTLINES[product.shape])
    outline = ((np.vstack([half, half[::-1] * (-1, 1)]) + np.array([0.5, 0])) * (width - 1, height - 1)).astype(
        np.int32
    )
    across = np.linspace(-1, 1, width)[:, None]
    roundness = 0.08 if product.shape in ("box", "carton") else 0.4
    shine = 150 * roundness * np.exp(-(((across + 0.4) / 0.12) ** 2))
    shaded = (np.asarray(front)[..., ::-1] * (1 - roundness * across**2) + shine).clip(0, 255).astype(np.uint8)
    picture = np.ascontiguousarray(shaded)
    cv2.polylines(picture, [outline], True, [0.55 * value for value in product.body[::-1]], _OVERSAMPLING + 2)
    return np.dstack([picture, cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (255,))])
