"""Finding the tile size at which a detector sees a photo's products, from the detector's own answers.

No size of product suits every model: one is at home with 16 pixels, and another needs 50. What they share is that
products which are too small give many faint boxes and few sure ones, and that the sure ones stop growing in number
once the tiles are small enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from supermarket.runtime.processing.nms import area, pairwise_iou
from supermarket.runtime.processing.views import Tiling, Window

# Boxes from this score up, but below the model's own confidence, are faint.
FAINT_SCORE = 0.1
# In the network's pixels. A box above the first is not faint for its size, and products of the second are seen well.
_MAX_SMALL_SIDE, _AMPLE_SIDE = 48, 56
# Shares of the photo. An ordinary photo, of shelves that the model knows, has a doubt of about 0.04.
_MIN_DOUBT, _HIGH_DOUBT, _MIN_STOCKED = 0.15, 0.3, 0.25
# A panorama this long is seldom more than one bay high.
_STRIP_ASPECT = 4
_COVERAGE_CELLS = 64
# Fine detail in grey levels, and against coarse detail. The ratio of an ordinary shelf is about 0.8.
_MIN_FINE_DETAIL, _MIN_FINE_TO_COARSE = 8, 1.1
_MAX_BLIND_COVERAGE = 0.05
_FIRST_PANORAMA_TILE, _TILE_STEP = 16 / 9, 3 / 4
_MIN_GAIN, _MIN_PROBE_GAIN, _MIN_PANORAMA_GAIN = 1.15, 1.25, 1.03
_MIN_FOREGROUND, _SAME_PRODUCT_IOU, _MAX_KEPT_WHEN_BROKEN = 0.1, 0.7, 0.5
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
    """For each of ``(n, 4)`` boxes, whether it is small to a network that sees it ``zoom`` times as large."""
    return area(boxes_xyxy) * zoom**2 < _MAX_SMALL_SIDE**2


def may_hide_products(tiling: Tiling, boxes: np.ndarray, is_sure: np.ndarray, pixels: np.ndarray) -> bool:
    """Whether one pass over the whole photo gives reason to look closer. It needs no NMS, so it is quick.

    ``boxes`` are the ``(n, 4)`` candidates from ``FAINT_SCORE`` up, in the photo's pixels, and ``is_sure`` says which
    reach the model's confidence. ``pixels`` are the network's input without its padding.
    """
    if tiling.is_panorama:
        return True
    is_small = are_small(boxes, tiling.zoom(tiling.whole))
    if _doubt(Look(tiling.whole, boxes[is_sure], boxes[is_small]), tiling) >= _MIN_DOUBT:
        return True
    is_blind = _coverage(boxes[is_sure & is_small], tiling.size_wh).mean() < _MAX_BLIND_COVERAGE
    return bool(is_blind) and _is_finely_detailed(pixels)


def search(tiling: Tiling, whole: Look, look: Callable[[int, Sequence[Window]], Look]) -> int | None:
    """The tile size for a photo, or ``None`` if tiles find no more than the ``whole`` look did.

    ``look`` runs the detector on some windows of a tile size.
    """
    if not tiling.is_panorama:
        tile = _probe(tiling, whole, look)
    elif tiling.spanning > tiling.smallest:
        tile = int(tiling.spanning * _FIRST_PANORAMA_TILE)
    else:
        tile = tiling.smallest
    best = whole
    while tile is not None:
        closer = look(tile, tiling.windows(tile))
        if not tiling.is_panorama and _breaks_up(whole, closer, tiling):
            break
        # While a panorama's shape still calls for smaller tiles, only a stocked shelf that gains nothing stops them.
        if tiling.is_panorama and tile > tiling.spanning:
            has_enough = _is_stocked(best, tiling)
            min_gain = _MIN_PANORAMA_GAIN
        else:
            has_enough = len(best.sure) >= _MIN_BOXES_TO_COMPARE
            min_gain = _MIN_GAIN
        if has_enough and len(closer.sure) < min_gain * len(best.sure):
            best = max(closer, best, key=lambda seen: len(seen.sure))
            break
        best = closer
        tile = _next_tile(closer, tiling)
    return best.tile if len(best.sure) >= _MIN_GAIN * len(whole.sure) else None


def _breaks_up(whole: Look, closer: Look, tiling: Tiling) -> bool:
    """Whether tiles lose most of the products that fill the photo. Their further boxes may be mere parts of those."""
    if _coverage(whole.sure, tiling.size_wh).mean() < _MIN_FOREGROUND:
        return False
    is_found_again = pairwise_iou(whole.sure, closer.sure).max(axis=1, initial=0) >= _SAME_PRODUCT_IOU
    return bool(is_found_again.mean() <= _MAX_KEPT_WHEN_BROKEN)


def _next_tile(look: Look, tiling: Tiling) -> int | None:
    """The next smaller tile, unless ``look`` is close enough. Some models find more at every step, without end."""
    doubt = _doubt(look, tiling)
    is_seen_well = doubt < _MIN_DOUBT and _is_stocked(look, tiling) and _usual_side(look, tiling) >= _AMPLE_SIDE
    # Near the photo's own resolution, the last steps are taken anyway.
    # So are those down to a wide panorama's height, as a phone sweeps one held upright.
    width, height = tiling.size_wh
    is_above_height = width > height and look.tile > tiling.spanning
    if is_seen_well and look.tile > 2 * tiling.smallest and not is_above_height:
        return None
    smallest = tiling.smallest
    if look.tile > tiling.spanning or _needs_only_one_line(look, doubt, tiling):
        smallest = max(smallest, tiling.spanning)
    return max(int(look.tile * _TILE_STEP), smallest) if look.tile > smallest else None


def _needs_only_one_line(look: Look, doubt: float, tiling: Tiling) -> bool:
    """Whether the photo is a panorama that gives no reason for tiles smaller than its shorter side."""
    if not tiling.is_panorama or doubt >= _HIGH_DOUBT:
        return False
    return max(tiling.size_wh) >= _STRIP_ASPECT * min(tiling.size_wh) or len(look.sure) < _MIN_BOXES_TO_COMPARE


def _is_stocked(look: Look, tiling: Tiling) -> bool:
    return bool(_coverage(look.sure, tiling.size_wh).mean() >= _MIN_STOCKED)


def _usual_side(look: Look, tiling: Tiling) -> float:
    """The median side of a sure box, in the network's pixels."""
    return float(np.sqrt(np.median(area(look.sure))) * tiling.zoom(look.tile))


def _probe(tiling: Tiling, whole: Look, look: Callable[[int, Sequence[Window]], Look]) -> int | None:
    """Halve the tile until one window, where the faint boxes are most, shows clearly more products."""
    tile = tiling.whole
    while tile > tiling.smallest:
        tile = max(tile // 2, tiling.smallest)
        windows = tiling.windows(tile)
        middle = windows[len(windows) // 2]  # It comes first, and so wins a tie.
        window = max([middle, *windows], key=lambda window: _count_in(window, whole.small))
        before = _count_in(window, whole.sure)
        after = len(look(tile, [window]).sure)
        if after >= _MIN_PROBE_GAIN * before + 2:
            return tile
        if before >= _MIN_BOXES_TO_COMPARE:
            break
    return None


def _count_in(window: Window, boxes: np.ndarray) -> int:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return len(boxes[((centres >= window[:2]) & (centres < window[2:])).all(axis=1)])


def _doubt(look: Look, tiling: Tiling) -> float:
    """The share of the photo that lies under small boxes but under no sure one."""
    return float(np.mean(_coverage(look.small, tiling.size_wh) & ~_coverage(look.sure, tiling.size_wh)))


def _coverage(boxes: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Which cells of a grid over the photo lie in a box, as the running sum of the boxes' corners."""
    width, height = size_wh
    x0, y0, x1, y1 = (boxes * _COVERAGE_CELLS / (width, height, width, height)).round().astype(int).T
    side = _COVERAGE_CELLS + 1
    added = np.bincount(np.concatenate([y0 * side + x0, y1 * side + x1]), minlength=side**2)
    removed = np.bincount(np.concatenate([y0 * side + x1, y1 * side + x0]), minlength=side**2)
    return (added - removed).reshape(side, side).cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0


def _is_finely_detailed(pixels: np.ndarray) -> bool:
    """Whether fine detail fills a photo, as it does where products are too small for even a faint box."""
    level = cv2.extractChannel(pixels, 1)
    details = []
    for _ in range(5):
        halved = cv2.pyrDown(level)
        details.append(cv2.norm(level, cv2.pyrUp(halved, dstsize=level.shape[::-1]), cv2.NORM_L1) / level.size)
        level = halved
    return details[1] >= max(_MIN_FINE_DETAIL, _MIN_FINE_TO_COARSE * details[4])
