"""Grouping boxes into shelf rows and facings.

Products stand on boards, so their bottoms lie on lines. Each row gets its own slope, as perspective makes them differ.
"""

from dataclasses import dataclass, replace

import numpy as np

from supermarket.runtime import Detections

_TILTS = np.radians(np.arange(-15, 15.1, 0.5))
_PERSPECTIVE = np.radians(np.arange(-6, 6.1, 0.5))
# Of the median product's height: how far a bottom may lie from its board.
_BOARD_TOLERANCE = 0.08
# Of a row's height: how far another row's floor must lie from its own.
_MIN_ROW_DISTANCE = 0.75


@dataclass(frozen=True)
class Facing:
    """A product at the front of a row, from ``left`` to ``right`` in pixels along it. ``units`` counts its stack."""

    product: str
    left: float
    right: float
    units: int = 1

    @property
    def width(self) -> float:
        """Its extent along the row, in pixels."""
        return self.right - self.left


@dataclass(frozen=True)
class Row:
    """A shelf row's place in a photo, and its ``facings`` from left to right.

    In the photo turned level by ``angle`` (radians), it reaches from ``floor - height`` down to ``floor``, in pixels.
    """

    angle: float
    floor: float
    height: float
    facings: tuple[Facing, ...] = ()

    def corners(self, left: float, right: float) -> np.ndarray:
        """The ``(4, 2)`` corners of a stretch of the row, in the photo's pixels, clockwise from its top left."""
        top = self.floor - self.height
        return np.array([[left, top], [right, top], [right, self.floor], [left, self.floor]]) @ levelling(self.angle)

    def floor_at(self, x: float) -> float:
        """The photo's ``y`` of the row's floor at the photo's ``x``."""
        return float(self.floor / np.cos(self.angle) + x * np.tan(self.angle))


def levelling(angle: float) -> np.ndarray:
    """The 2x2 rotation that takes a photo's point to where it lies along and across a row at ``angle`` radians."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _level_boxes(boxes: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres and sizes of the upright packs whose tilted outlines these boxes enclose."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    upright = np.linalg.solve(np.abs(levelling(angle)), sizes.T).T
    return (boxes[:, :2] + boxes[:, 2:]) / 2 @ levelling(angle).T, np.maximum(upright, sizes / 4)


def _support(boxes: np.ndarray, angle: float, tolerance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's bottom and width, and the width of all that stand at that level."""
    centres, sizes = _level_boxes(boxes, angle)
    bottoms = centres[:, 1] + sizes[:, 1] / 2
    order = np.argsort(bottoms)
    ranked = bottoms[order]
    totals = np.r_[0, sizes[order, 0].cumsum()]
    # Counted at three tolerances, so that a closer fit weighs more.
    within = (
        totals[ranked.searchsorted(bottoms + reach, "right")] - totals[ranked.searchsorted(bottoms - reach)]
        for reach in (tolerance / 3, tolerance * 2 / 3, tolerance)
    )
    return bottoms, sizes[:, 0], np.sum(list(within), axis=0)


def find_rows(found: Detections, size_wh: tuple[int, int]) -> tuple[list[Row], float]:
    """The rows that have products, top first, and the photo's tilt in radians."""
    if not len(found):
        return [], 0.0
    boxes = found.boxes.astype(float)
    labels = np.array(found.labels)
    tolerance = _BOARD_TOLERANCE * float(np.median(boxes[:, 3] - boxes[:, 1]))

    def alignment(angle: float) -> float:
        _, widths, support = _support(boxes, angle, tolerance)
        return float(support.sum() / widths.sum())

    # Of equally good tilts, the smallest wins.
    tilt = float(max(sorted(_TILTS, key=abs), key=alignment))
    rows, members = _group_into_rows(boxes, tilt, tolerance)
    stocked = [
        replace(row, facings=_facings(boxes[own], labels[own], row.angle))
        for row, own in zip(rows, members, strict=True)
    ]
    return top_first(stocked, size_wh), tilt


def _group_into_rows(boxes: np.ndarray, tilt: float, tolerance: float) -> tuple[list[Row], list[np.ndarray]]:
    """Rows without their facings, the fullest first, and the indices of each row's boxes."""
    _, level_sizes = _level_boxes(boxes, tilt)
    usual_height = float(np.percentile(level_sizes[:, 1], 90))
    rows: list[Row] = []
    members: list[np.ndarray] = []
    remaining = np.arange(len(boxes))
    while len(remaining):
        angle, floor = _best_board(boxes[remaining], tilt, tolerance)
        centres, sizes = _level_boxes(boxes[remaining], angle)
        is_standing = np.abs(centres[:, 1] + sizes[:, 1] / 2 - floor) <= tolerance
        height = max(usual_height, float(sizes[is_standing, 1].max()))
        is_inside = is_standing | ((centres[:, 1] < floor) & (centres[:, 1] > floor - height))
        own = remaining[is_inside]
        row = Row(angle, floor, height)
        middle_x = float(boxes[own][:, ::2].mean())
        # Strays, such as the top of a tall stack or a pack that leans out, belong to a row already found.
        offsets = [abs(row.floor_at(middle_x) - other.floor_at(middle_x)) / other.height for other in rows]
        if offsets and min(offsets) < _MIN_ROW_DISTANCE:
            nearest = int(np.argmin(offsets))
            members[nearest] = np.concatenate([members[nearest], own])
        else:
            rows.append(row)
            members.append(own)
        remaining = remaining[~is_inside]
    return rows, members


def top_first(rows: list[Row], size_wh: tuple[int, int]) -> list[Row]:
    """The rows in the order in which they cross the middle of a photo of ``size_wh``, from the top."""
    return sorted(rows, key=lambda row: row.floor_at(size_wh[0] / 2))


def _best_board(boxes: np.ndarray, tilt: float, tolerance: float) -> tuple[float, float]:
    """The angle and the level of the line that most products stand on."""
    best = (-np.inf, tilt, 0.0)
    for turn in _PERSPECTIVE:
        bottoms, widths, support = _support(boxes, tilt + turn, tolerance)
        # Among few products some slope always fits by chance, so a turn away from the photo's tilt lowers the score.
        score = support.max() / widths.mean() * (1 - 2 * abs(turn))
        best = max(best, (score, float(tilt + turn), float(bottoms[support.argmax()])))
    _, angle, floor = best
    return angle, floor


def _facings(boxes: np.ndarray, labels: np.ndarray, angle: float) -> tuple[Facing, ...]:
    """A row's facings from left to right. Boxes that lie above each other are one facing."""
    centres, sizes = _level_boxes(boxes, angle)
    lefts = centres[:, 0] - sizes[:, 0] / 2
    rights = centres[:, 0] + sizes[:, 0] / 2
    columns: list[list[int]] = []
    # Widest first: a hand may leave only a part of a stacked pack in view.
    for index in np.argsort(-sizes[:, 0], kind="stable").tolist():
        firsts = [column[0] for column in columns]
        shared = np.minimum(rights[firsts], rights[index]) - np.maximum(lefts[firsts], lefts[index])
        if columns and shared.max() > sizes[index, 0] / 2:
            columns[int(shared.argmax())].append(index)
        else:
            columns.append([index])
    facings = (Facing(str(labels[first]), lefts[first], rights[first], 1 + len(rest)) for first, *rest in columns)
    return tuple(sorted(facings, key=lambda facing: facing.left))
