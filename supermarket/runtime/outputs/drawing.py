"""Pictures that stay readable on a crowded shelf: thin boxes, tags that fit inside them, and a legend."""

import colorsys
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np
from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import Image, ImageDraw, ImageFont

from supermarket.formats.images.masks import SHELF_CLASSES, count_values
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, IGNORE_VALUE
from supermarket.runtime.processing.letterbox import resize, resize_mask, scaled_size
from supermarket.runtime.processing.views import MAX_ORDINARY_ASPECT

# Covers Latin, Greek, Cyrillic, Chinese, Japanese and Korean.
FONT_FILE = str(FONT_PATH)
Colour = tuple[int, int, int]
_MIN_PICTURE_SIDE, _MAX_PICTURE_SIDE = 640, 2560
# An MPEG-4 video has at most 8191 pixels a side.
_MAX_PANORAMA_SIDE = 8000
_MAX_LEGEND_ENTRIES = 60
_LEGEND_BACKGROUND = (32, 32, 32)
_UNTINTED, _WHITE = (128, 128, 128), (255, 255, 255)
_TINT_STRENGTH = 0.4
# Green, blue, red and yellow.
_MASK_COLOURS = dict(zip(SHELF_CLASSES, [(90, 200, 60), (240, 150, 70), (60, 60, 255), (40, 220, 255)], strict=True))


def class_colour(class_id: int) -> Colour:
    """A bright BGR colour for a class id. Steps of the golden ratio keep neighbouring ids' hues far apart."""
    hue = (0.3 + class_id * 0.618034) % 1
    saturation = (0.9, 0.55, 0.75)[class_id % 3]
    if 0.6 < hue < 0.8:  # Full blue is too dark to carry black text.
        saturation *= 0.6
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, 1)
    return round(blue * 255), round(green * 255), round(red * 255)


def mask_colours(class_names: Sequence[str]) -> list[Colour]:
    """A BGR colour for each class of a mask. The shelf classes keep theirs under any numbering."""
    known = {**_MASK_COLOURS, BACKGROUND: _UNTINTED, BACKGROUND_NAME: _UNTINTED}
    return [known.get(name) or class_colour(class_id) for class_id, name in enumerate(class_names)]


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT_FILE, size)


@lru_cache(maxsize=4096)
def _text(text: str, size: int, background: Colour, ink: Colour = (0, 0, 0)) -> np.ndarray:
    text = " ".join(text.split())
    tile = Image.new("RGB", (math.ceil(_font(size).getlength(text)) + 4, round(size * 1.3)), background)
    ImageDraw.Draw(tile).text((2, size), text, ink, _font(size), anchor="ls")
    return np.asarray(tile)


def _paste(picture: np.ndarray, tile: np.ndarray, x: int, y: int) -> None:
    window = picture[y : y + tile.shape[0], x : x + tile.shape[1]]
    window[:] = tile[: window.shape[0], : window.shape[1]]


def draw_boxes(
    picture: np.ndarray,
    boxes_xyxy: np.ndarray,
    class_ids: np.ndarray,
    class_names: Sequence[str],
    scores: np.ndarray | None = None,
) -> None:
    """Draw ``(n, 4)`` boxes, best first and in the picture's own pixels, onto a BGR picture in place.

    Each box gets the longest tag that fits in it: name and score, name, class number or none.
    """
    side = _ordinary_side(picture)
    size = max(10, round(side / 85))
    # Lines must not hide tiny products.
    usual_width = np.median(boxes_xyxy[:, 2] - boxes_xyxy[:, 0]) if len(boxes_xyxy) else side
    thickness = max(1, round(min(side / 500, usual_width / 15)))
    corners = boxes_xyxy.clip(0).round().astype(int).tolist()
    for (x0, y0, x1, y1), class_id in zip(corners, class_ids.tolist(), strict=True):
        cv2.rectangle(picture, (x0, y0), (x1, y1), class_colour(class_id), thickness)
    # Best boxes last, so that their tags lie on top.
    for index in reversed(range(len(corners))):
        x0, y0, x1, y1 = corners[index]
        class_id = int(class_ids[index])
        tags = [class_names[class_id], str(class_id)]
        if scores is not None:
            tags.insert(0, f"{tags[0]} {scores[index]:.2f}")
        for tag in tags:
            tile = _text(tag, size, class_colour(class_id))
            if tile.shape[1] <= x1 - x0 + thickness and tile.shape[0] <= y1 - y0:
                _paste(picture, tile, x0, y0)
                break


def _legend(width: int, size: int, captions: Sequence[tuple[int, Colour, str]]) -> np.ndarray:
    """A strip that gives each class's number and colour its caption."""

    def caption(text: str) -> np.ndarray:
        return _text(text, size, _LEGEND_BACKGROUND, _WHITE)

    entries = [
        np.hstack([_text(str(class_id), size, colour), caption(text)])
        for class_id, colour, text in captions[:_MAX_LEGEND_ENTRIES]
    ]
    if len(captions) > len(entries):
        entries.append(caption(f"and {len(captions) - len(entries)} more classes"))
    entries = entries or [caption("no boxes")]
    column_width = max(entry.shape[1] for entry in entries) + size
    row_height = round(size * 1.6)
    columns = max(1, (width - size) // column_width)
    legend = np.full((math.ceil(len(entries) / columns) * row_height + size, width, 3), _LEGEND_BACKGROUND, np.uint8)
    for index, entry in enumerate(entries):
        row, column = divmod(index, columns)
        _paste(legend, entry, size // 2 + column * column_width, size * 2 // 3 + row * row_height)
    return legend


def _ordinary_side(picture: np.ndarray) -> int:
    """The longer side or, for a panorama, that of a part with an ordinary shape. Text and lines are sized by it."""
    shorter, longer = sorted(picture.shape[:2])
    return longer if longer <= MAX_ORDINARY_ASPECT * shorter else round(shorter * 4 / 3)


def picture_size(image: np.ndarray, min_side: int, max_side: int) -> tuple[int, int]:
    """The width and height at which to show a photo, with its longer side from ``min_side`` to ``max_side``.

    A panorama may exceed ``max_side``, so that its products stay visible.
    """
    longer = max(image.shape[:2])
    max_length = min(round(max_side * longer / _ordinary_side(image)), _MAX_PANORAMA_SIDE)
    return scaled_size((image.shape[1], image.shape[0]), min(max(longer, min_side), max_length))


def _for_screen(image: np.ndarray) -> np.ndarray:
    return resize(image, picture_size(image, _MIN_PICTURE_SIDE, _MAX_PICTURE_SIDE)).copy()


def tinted(image: np.ndarray, mask: np.ndarray, colours: Mapping[int, Colour]) -> np.ndarray:
    """A copy of a BGR image, tinted and outlined by a mask in the ``colours`` of its values. Ignored is white."""
    mask = resize_mask(mask, (image.shape[1], image.shape[0]))
    palette = np.zeros((256, 1, 3), np.uint8)
    strength = np.zeros(256, np.float32)
    for value, colour in {**colours, IGNORE_VALUE: _WHITE}.items():
        palette[value] = colour
        strength[value] = 0 if colour == _UNTINTED else _TINT_STRENGTH
    weights: np.ndarray = cv2.LUT(mask, strength)
    is_outline = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    weights[is_outline] *= 1 / _TINT_STRENGTH
    return cv2.blendLinear(cv2.applyColorMap(mask, palette), image, weights, 1 - weights)


def mask_legend_strip(width: int, mask: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """A BGR strip, ``width`` pixels wide, that names each class in the mask with its share of the photo."""
    shares = count_values(mask) / mask.size
    colours = mask_colours(class_names)
    entries = [(class_id, colours[class_id], name) for class_id, name in enumerate(class_names)]
    entries.append((IGNORE_VALUE, _WHITE, "ignored"))
    captions = [(value, colour, f"{name} {shares[value]:.1%}") for value, colour, name in entries if shares[value]]
    return _legend(width, max(12, min(width, _MAX_PICTURE_SIDE) // 70), captions)


def overlaid(image: np.ndarray, mask: np.ndarray, class_names: Sequence[str], with_legend: bool = True) -> np.ndarray:
    """A copy of a BGR photo at a size that suits a screen, tinted by its mask, with a legend."""
    picture = tinted(_for_screen(image), mask, dict(enumerate(mask_colours(class_names))))
    return np.vstack([picture, mask_legend_strip(picture.shape[1], mask, class_names)]) if with_legend else picture


def annotated(
    image: np.ndarray,
    boxes_xyxy: np.ndarray,
    class_ids: np.ndarray,
    class_names: Sequence[str],
    scores: np.ndarray | None = None,
    with_legend: bool = True,
) -> np.ndarray:
    """A copy of a BGR photo at a size that suits a screen, with its boxes and a legend that counts each class."""
    picture = _for_screen(image)
    longest = max(picture.shape)
    draw_boxes(picture, boxes_xyxy * (longest / max(image.shape[:2])), class_ids, class_names, scores)
    counts = Counter(class_ids.tolist()).most_common()
    captions = [(class_id, class_colour(class_id), f"{class_names[class_id]} × {boxes}") for class_id, boxes in counts]
    size = max(12, _ordinary_side(picture) // 70)
    return np.vstack([picture, _legend(picture.shape[1], size, captions)]) if with_legend else picture
