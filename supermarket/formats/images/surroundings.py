"""Telling a mask's floor and ceiling from its thin borders, where both are 255."""

import cv2
import numpy as np

from supermarket.formats.shapes import IGNORE_VALUE

# Pascal VOC's borders are about 5 pixels wide, in photos whose shorter side has 375.
_MIN_WIDTH_SHARE = 0.04
_MIN_WIDTH_PIXELS = 7
# A larger mask is judged at this size, since an opening's time grows with the cube of the side.
_WORKING_SIDE = 512


def surroundings(mask: np.ndarray) -> np.ndarray:
    """Which pixels of a mask lie in a wide area of 255 that reaches the photo's edge, as floor and ceiling do.

    It takes ``(height, width)`` uint8 class ids, and gives booleans of that shape.
    """
    ignored = (mask == IGNORE_VALUE).view(np.uint8)
    # A mask that is all 255 has not been labelled.
    if ignored.all() or not _rim(ignored).any():
        return np.zeros(mask.shape, bool)
    zoom = min(1, _WORKING_SIDE / max(mask.shape))
    size_wh = [max(1, round(side * zoom)) for side in mask.shape[::-1]]
    small = cv2.resize(ignored, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
    width = max(_MIN_WIDTH_PIXELS, round(_MIN_WIDTH_SHARE * min(size_wh)))
    if width % 2 == 0:  # An even kernel would shift areas.
        width += 1
    wide = cv2.morphologyEx(small, cv2.MORPH_OPEN, np.ones((width, width), np.uint8))
    count, areas = cv2.connectedComponents(wide)
    reaches_edge = np.zeros(count, np.uint8)
    reaches_edge[_rim(areas)] = 1
    reaches_edge[0] = 0  # Area 0 is all that is not wide.
    small_chosen = reaches_edge.take(areas.astype(np.intp))
    chosen = cv2.resize(small_chosen, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return (chosen & ignored).view(bool)


def _rim(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
