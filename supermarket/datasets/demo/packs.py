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
    """The pack's front as ``(height, width, 4)`` uint8 BGRA, at four times its ``size_wh``. Do not change it."""
    width, height = (side * _OVERSAMPLING for side in product.size_wh)
    picture = _shaded(_printed_front(product, width, height), product)
    outline = _outline(product, width, height)
    edge_bgr = [0.55 * value for value in product.body[::-1]]
    cv2.polylines(picture, [outline], isClosed=True, color=edge_bgr, thickness=_OVERSAMPLING + 2)
    alpha = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], (255,))
    return np.dstack([picture, alpha])


def _printed_front(product: Product, width: int, height: int) -> np.ndarray:
    """A flat BGR rectangle with the pack's band, brand name, emblem and lid."""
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
        radius = min(0.26 * width, 0.15 * height)
        centre = 0.72 * height
        emblem = (width / 2 - radius, centre - radius, width / 2 + radius, centre + radius)
        draw.ellipse(emblem, product.band, _ink_on(product.body), _OVERSAMPLING)
    if product.shape in _TOPS:
        draw.rectangle((0, 0, width, _TOPS[product.shape] * height), _METAL if product.shape == "can" else product.band)
    return np.asarray(front)[..., ::-1]


def _shaded(front: np.ndarray, product: Product) -> np.ndarray:
    """``front`` as if it were curved: darker towards its sides, with a highlight left of its middle."""
    across = np.linspace(-1, 1, front.shape[1])[:, None]
    roundness = 0.08 if product.shape in ("box", "carton") else 0.4
    brightness = 1 - roundness * across**2
    highlight = 150 * roundness * np.exp(-(((across + 0.4) / 0.12) ** 2))
    shaded = (front * brightness + highlight).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(shaded)


def _outline(product: Product, width: int, height: int) -> np.ndarray:
    """The ``(n, 2)`` corners of the pack in whole pixels."""
    right_half = np.array(_OUTLINES[product.shape])
    left_half = right_half[::-1] * (-1, 1)
    fractions = np.vstack([right_half, left_half]) + np.array([0.5, 0])
    return (fractions * (width - 1, height - 1)).astype(np.int32)
