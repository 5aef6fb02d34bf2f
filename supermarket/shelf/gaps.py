"""The stretches of a row without products: empty, hidden by a hand, or only suspected."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME
from supermarket.runtime import Segmentation
from supermarket.shelf.rows import Row, levelling, top_first

EMPTY, NOT_SEEN, SUSPECTED = "empty", "not seen", "suspected"
# Of the usual product's width.
_MIN_SEEN_WIDTH, _MIN_SUSPECTED_WIDTH, _MAX_SPECK_WIDTH = 0.5, 1.0, 0.25
# Of a row's height: how much of a column of pixels must be of the class.
_EMPTY_SHARE, _HAND_SHARE = 0.4, 0.2
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# "gap" is a part of many words, such as "megapack", and "empty" of none that mean something else.
_GAP_WORD = re.compile(r"empty|\b(shelf|stock|product|row)?gaps?(shelf|space|area|region|zone)?s?\b")
_DENIAL = re.compile(
    r"(\b|shelf|is)(no|non|not|un|never|without) ?(an? ?)?(shelf ?)?(empty|gap)|(empty|gaps?) (free|less|false)$"
)


@dataclass(frozen=True)
class Gap:
    """A stretch of a row from ``left`` to ``right``, in pixels along it. A neighbour is ``None`` at the row's end."""

    status: str
    left: float
    right: float
    left_neighbour: str | None
    right_neighbour: str | None


@dataclass(frozen=True)
class Cover:
    """Which of a photo's pixels show empty shelf, and which a hand, as ``(height, width)`` uint8 arrays of 0 and 1."""

    empty: np.ndarray
    hands: np.ndarray

    @classmethod
    def of(cls, marked: Segmentation) -> "Cover":
        """The cover that a segmentor's result shows. Raises ``UserError`` if it has no class for bare shelf."""
        hands = [index for index, name in enumerate(marked.class_names) if name.lower() in ("hand", "hands")]
        is_empty = np.isin(marked.mask, gap_classes(marked.class_names))
        is_hand = np.isin(marked.mask, hands)
        return cls(is_empty.view(np.uint8), is_hand.view(np.uint8))


def gap_classes(class_names: Sequence[str]) -> list[int]:
    """The ids of the classes that mean bare shelf. Raises if there is none."""
    ids = [index for index, name in enumerate(class_names) if _means_gap(name)]
    if not ids:
        known = ", ".join(name for name in class_names if name not in (BACKGROUND, BACKGROUND_NAME))
        raise UserError(
            f"The segmentor needs a class with 'gap' or 'empty' as a word of its name, such as empty_shelf but not "
            f"non_empty, and has only {known}."
        )
    return ids


def _means_gap(class_name: str) -> bool:
    words = " ".join(_WORD.findall(class_name)).lower()
    return bool(_GAP_WORD.search(words)) and not _DENIAL.search(words)


def with_empty_rows(rows: list[Row], tilt: float, cover: Cover) -> list[Row]:
    """The ``rows``, and one more for each large empty area outside them, top first. ``tilt`` is in radians.

    A row with nothing left on it has no boxes. It must count, or those below it would take its number.
    """
    size_wh = (cover.empty.shape[1], cover.empty.shape[0])
    rows = list(rows)
    min_height = float(np.median([row.height for row in rows])) / 2 if rows else min(size_wh) / 20
    outlines = cv2.findContours(cover.empty, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    for outline in sorted(outlines, key=cv2.contourArea, reverse=True):
        points = outline[:, 0].astype(float)
        across = (points @ levelling(tilt).T)[:, 1]
        x, y = (points.min(axis=0) + points.max(axis=0)) / 2
        is_in_a_row = any(row.floor_at(x) - 1.25 * row.height < y < row.floor_at(x) for row in rows)
        if np.ptp(across) >= min_height and cv2.contourArea(outline) >= min_height**2 and not is_in_a_row:
            rows.append(Row(tilt, float(across.max()), float(np.ptp(across))))
    return top_first(rows, size_wh)


def gaps_in(row: Row, usual_width: float, cover: Cover | None) -> Iterator[Gap]:
    """The gaps of a row whose products are usually ``usual_width`` pixels wide. Without a mask, all are suspected."""
    if cover is None:
        return _suspected_gaps(row, usual_width)
    return _seen_gaps(row, usual_width, cover)


def _suspected_gaps(row: Row, usual_width: float) -> Iterator[Gap]:
    for before, after in pairwise(row.facings):
        if after.left - before.right >= _MIN_SUSPECTED_WIDTH * usual_width:
            yield Gap(SUSPECTED, before.right, after.left, before.product, after.product)


def _seen_gaps(row: Row, usual_width: float, cover: Cover) -> Iterator[Gap]:
    along, is_empty = _columns(row, cover.empty, _EMPTY_SHARE)
    _, is_hidden = _columns(row, cover.hands, _HAND_SHARE)
    for before, after in pairwise([None, *row.facings, None]):
        start = before.right if before else -np.inf
        end = after.left if after else np.inf
        is_between = (along >= start) & (along <= end)
        left_neighbour = before.product if before else None
        right_neighbour = after.product if after else None
        for status, has_status in ((EMPTY, is_empty), (NOT_SEEN, is_hidden & ~is_empty)):
            for left, right in _stretches(along[is_between & has_status], usual_width):
                yield Gap(status, left, right, left_neighbour, right_neighbour)


def _stretches(columns: np.ndarray, usual_width: float) -> Iterator[tuple[float, float]]:
    """The ends of each run of rising ``columns`` that is wide enough for a gap. A mere speck does not end a run."""
    breaks = np.flatnonzero(np.diff(columns) > 1 + _MAX_SPECK_WIDTH * usual_width) + 1
    for run in np.split(columns, breaks):
        if len(run) >= _MIN_SEEN_WIDTH * usual_width:
            yield float(run[0]), float(run[-1])


def _columns(row: Row, pixels: np.ndarray, min_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each position along the row, and whether enough of the row's height there is marked."""
    height, width = pixels.shape
    ends = (np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ levelling(row.angle).T)[:, 0]
    along = np.arange(int(ends.min()), int(ends.max()))
    matrix = np.column_stack([levelling(row.angle), [-along[0], row.height - row.floor]])
    strip = cv2.warpAffine(pixels, matrix, (len(along), max(1, round(row.height))), flags=cv2.INTER_NEAREST)
    return along, strip.mean(axis=0) >= min_share
