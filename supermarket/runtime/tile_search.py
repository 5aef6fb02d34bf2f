"""Finding the tile size at which a detector sees a photo's products, from the detector's own answers.

No size of product suits every model: one is at home with 16 pixels, and another needs 50. What they share is that
products which are too small give many faint boxes and few sure ones, and that the sure ones stop growing in number
once the tiles are small enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from supermarket.runtime.nms import area
from supermarket.runtime.views import Tiling, Window

# Boxes from this score up, but below the model's own confidence, are faint.
FAINT_SCORE = 0.1
# In the network's pixels. A larger box is not faint for its size.
_MAX_SMALL_SIDE = 48
# Of the photo. An ordinary one, of shelves that the model knows, has about 0.04.
_MIN_DOUBT = 0.15
_COVERAGE_CELLS = 64
# Fine detail in grey levels, and against coarse detail. The ratio of an ordinary shelf is under 1.05.
_MIN_FINE_DETAIL, _MIN_FINE_TO_COARSE = 8, 1.1
_MAX_BLIND_COVERAGE = 0.05
_FIRST_PANORAMA_TILE, _TILE_STEP = 16 / 9, 3 / 4
_MIN_GAIN, _MIN_PROBE_GAIN = 1.15, 1.25
_MIN_BOXES_TO_COMPARE = 5


@dataclass(frozen=True)
class Look:
    """What a detector saw at one ``tile`` size. Boxes are ``x0, y0, x1, y1`` in the photo's pixels.

    ``sure`` has one box for each product. ``small`` has the small boxes from ``FAINT_SCORE`` up, and may repeat one.
    """

    tile: int
    sure: np.ndarray
    small: np.ndarray


def are_small(boxes_xyxy: np.ndarray, zoom: float) -> np.ndarray:
    """Which boxes are small to a network that sees them ``zoom`` times as large."""
    return area(boxes_xyxy) * zoom**2 < _MAX_SMALL_SIDE**2


def may_hide_products(tiling: Tiling, boxes: np.ndarray, is_sure: np.ndarray, pixels: np.ndarray) -> bool:
    """Whether one pass over the whole photo is reason to look closer. It needs no NMS, so it costs next to nothing.

    ``boxes`` are those from ``FAINT_SCORE`` up, in the photo's pixels, and ``pixels`` are the network's input.
    """
    if tiling.is_panorama:
        return True
    sure, faint = boxes[is_sure], boxes[~is_sure]
    if _is_in_doubt(Look(tiling.whole, sure, faint[are_small(faint, tiling.zoom(tiling.whole))]), tiling):
        return True
    return _coverage(sure, tiling.size_wh).mean() < _MAX_BLIND_COVERAGE and _is_finely_detailed(pixels)


def search(tiling: Tiling, whole: Look, look: Callable[[int, Sequence[Window]], Look]) -> int | None:
    """The tile size for a photo, or ``None`` if tiles find no more than the ``whole`` look did.

    ``look`` runs the detector on some windows of a tile size.
    """
    if not tiling.is_panorama:
        tile = _probe(tiling, whole, look)
    elif tiling.spanning > tiling.smallest:
        tile = round(tiling.spanning * _FIRST_PANORAMA_TILE)
    else:
        tile = tiling.smallest
    if tile is None:
        return None
    best, is_crowded = whole, not tiling.is_panorama or _is_in_doubt(whole, tiling)
    while True:
        closer = look(tile, tiling.windows(tile))
        if len(best.sure) >= _MIN_BOXES_TO_COMPARE and len(closer.sure) < _MIN_GAIN * len(best.sure):
            best = max(closer, best, key=lambda seen: len(seen.sure))
            break
        if best is whole:
            is_crowded = is_crowded or _is_in_doubt(closer, tiling)
        best = closer
        # A model that does not know these products finds more at every step, so shape alone must not lead far.
        smallest = tiling.smallest if is_crowded else max(tiling.smallest, tiling.spanning)
        if tile <= smallest:
            break
        tile = max(int(tile * _TILE_STEP), smallest)
    return best.tile if len(best.sure) >= _MIN_GAIN * len(whole.sure) else None


def _probe(tiling: Tiling, whole: Look, look: Callable[[int, Sequence[Window]], Look]) -> int | None:
    """Halve the tile until one window, where the faint boxes are most, shows clearly more products."""
    tile = tiling.whole
    while tile > tiling.smallest:
        tile = max(tile // 2, tiling.smallest)
        windows = tiling.windows(tile)
        window = max([windows[len(windows) // 2], *windows], key=lambda window: _count_in(window, whole.small))
        before, after = _count_in(window, whole.sure), len(look(tile, [window]).sure)
        if after >= _MIN_PROBE_GAIN * before + 2:
            return tile
        if before >= _MIN_BOXES_TO_COMPARE:
            break
    return None


def _count_in(window: Window, boxes: np.ndarray) -> int:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return len(boxes[((centres >= window[:2]) & (centres < window[2:])).all(axis=1)])


def _is_in_doubt(look: Look, tiling: Tiling) -> bool:
    """Whether much of the photo lies under small boxes but under no sure one."""
    doubtful = _coverage(look.small, tiling.size_wh) & ~_coverage(look.sure, tiling.size_wh)
    return bool(doubtful.mean() >= _MIN_DOUBT)


def _coverage(boxes: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Which cells of a grid over the photo lie in a box, as the running sum of the boxes' corners."""
    x0, y0, x1, y1 = (boxes * _COVERAGE_CELLS / (size_wh * 2)).round().astype(int).T
    side = _COVERAGE_CELLS + 1
    added = np.bincount(np.concatenate([y0 * side + x0, y1 * side + x1]), minlength=side**2)
    removed = np.bincount(np.concatenate([y0 * side + x1, y1 * side + x0]), minlength=side**2)
    return (added - removed).reshape(side, side).cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0


def _is_finely_detailed(pixels: np.ndarray) -> bool:
    """Products too small for even a faint box still fill the photo with fine detail, which a bare shelf lacks."""
    level, details = cv2.extractChannel(pixels, 1), []
    for _ in range(5):
        halved = cv2.pyrDown(level)
        details.append(cv2.norm(level, cv2.pyrUp(halved, dstsize=level.shape[::-1]), cv2.NORM_L1) / level.size)
        level = halved
    return details[1] >= max(_MIN_FINE_DETAIL, _MIN_FINE_TO_COARSE * details[4])
