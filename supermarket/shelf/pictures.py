"""The pictures of an audit's report."""

import cv2
import numpy as np

from supermarket.formats.images.reading import encode_image
from supermarket.runtime import Detections
from supermarket.runtime.outputs.drawing import draw_boxes, picture_size
from supermarket.runtime.processing.letterbox import resize, scaled_size
from supermarket.shelf.gaps import EMPTY, NOT_SEEN, SUSPECTED
from supermarket.shelf.survey import Survey

_PICTURE_SIZE, _THUMBNAIL_SIZE = 1000, 240
_JPEG_QUALITY = 80
# BGR. The page's key has the same colours.
_GAP_COLOURS = {EMPTY: (40, 40, 220), NOT_SEEN: (220, 120, 40), SUSPECTED: (0, 160, 240)}
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_BADGE_RADIUS = 15


def picture_of(image: np.ndarray, found: Detections, surveyed: Survey) -> bytes:
    """A JPEG of a BGR photo with its products, row numbers and gaps marked."""
    picture = resize(image, picture_size(image, _PICTURE_SIZE, _PICTURE_SIZE))
    zoom = max(picture.shape[:2]) / max(image.shape[:2])
    tinted = picture.copy()
    for gap in surveyed.gaps:
        outline = (np.array(gap.corners) * zoom).astype(np.int32)
        cv2.fillPoly(tinted, [outline], _GAP_COLOURS[gap.status])
    picture = cv2.addWeighted(picture, 0.5, tinted, 0.5, 0)
    draw_boxes(picture, found.boxes * zoom, found.class_ids, found.class_names)
    for row in surveyed.rows:
        if row.corners:
            _draw_row(picture, row.row, np.array(row.corners) * zoom)
    return encode_image(picture, ".jpg", _JPEG_QUALITY)


def _draw_row(picture: np.ndarray, number: int, corners: np.ndarray) -> None:
    """Draw a line along a row's floor, and a badge with its number at the left end."""
    _, _, right, left = corners.astype(int).tolist()
    cv2.line(picture, left, right, _WHITE, 3, cv2.LINE_AA)
    height, width = picture.shape[:2]
    margin = _BADGE_RADIUS + 1
    x, y = np.clip(left, margin, (width - margin, height - margin)).tolist()
    cv2.circle(picture, (x, y), _BADGE_RADIUS, _BLACK, cv2.FILLED, cv2.LINE_AA)
    text = str(number)
    cv2.putText(picture, text, (x - 6 * len(text), y + 6), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _WHITE, 2, cv2.LINE_AA)


def thumbnail_of(image: np.ndarray) -> bytes:
    """A small JPEG of a BGR photo, with nothing marked."""
    size_wh = scaled_size((image.shape[1], image.shape[0]), _THUMBNAIL_SIZE)
    return encode_image(resize(image, size_wh), ".jpg", _JPEG_QUALITY)
