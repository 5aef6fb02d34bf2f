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
_NARROWEST_SEEN, _NARROWEST_SUSPECTED, _WIDEST_SPECK = 0.5, 1.0, 0.25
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
    """``left`` and ``right`` are along its row. A neighbour is ``None`` at the row's end."""

    status: str
    left: float
    right: float
    left_neighbour: str | None
    right_neighbour: str | None


@dataclass(frozen=True)
class Cover:
    """A photo's pixels of empty shelf, and of hands, as 0 and 1."""

    empty: np.ndarray
    hands: np.ndarray

    @classmethod
    def of(cls, marked: Segmentation) -> "Cover":
        hands = [index for index, name in enumerate(marked.class_names) if name.lower() in ("hand", "hands")]
        return cls(*(np.isin(marked.mask, ids).view(np.uint8) for ids in (gap_classes(marked.class_names), hands)))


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
    """A row with nothing left on it has no boxes, but it counts, or those below it would take its number."""
    size_wh, rows = (cover.empty.shape[1], cover.empty.shape[0]), list(rows)
    least = float(np.median([row.height for row in rows])) / 2 if rows else min(size_wh) / 20
    outlines = cv2.findContours(cover.empty, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    for outline in sorted(outlines, key=cv2.contourArea, reverse=True):
        points = outline[:, 0].astype(float)
        across = (points @ levelling(tilt).T)[:, 1]
        x, y = (points.min(axis=0) + points.max(axis=0)) / 2
        is_in_a_row = any(row.floor_at(x) - 1.25 * row.height < y < row.floor_at(x) for row in rows)
        if np.ptp(across) >= least and cv2.contourArea(outline) >= least**2 and not is_in_a_row:
            rows.append(Row(tilt, float(across.max()), float(np.ptp(across))))
    return top_first(rows, size_wh)


def gaps_in(row: Row, usual_width: float, cover: Cover | None) -> Iterator[Gap]:
    if cover is None:
        for before, after in pairwise(row.facings):
            if after.left - before.right >= _NARROWEST_SUSPECTED * usual_width:
                yield Gap(SUSPECTED, before.right, after.left, before.product, after.product)
        return
    along, empty = _columns(row, cover.empty, _EMPTY_SHARE)
    hidden = _columns(row, cover.hands, _HAND_SHARE)[1]
    for left, right in pairwise([None, *row.facings, None]):
        between = (along >= (left.right if left else -np.inf)) & (along <= (right.left if right else np.inf))
        for status, columns in ((EMPTY, along[between & empty]), (NOT_SEEN, along[between & hidden & ~empty])):
            for run in np.split(columns, np.flatnonzero(np.diff(columns) > 1 + _WIDEST_SPECK * usual_width) + 1):
                if len(run) >= _NARROWEST_SEEN * usual_width:
                    neighbours = (facing.product if facing else None for facing in (left, right))
                    yield Gap(status, float(run[0]), float(run[-1]), *neighbours)


def _columns(row: Row, pixels: np.ndarray, least_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each position along the row, and whether enough of the row's height there is marked."""
    height, width = pixels.shape
    ends = (np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ levelling(row.angle).T)[:, 0]
    along = np.arange(int(ends.min()), int(ends.max()))
    matrix = np.column_stack([levelling(row.angle), [-along[0], row.height - row.floor]])
    strip = cv2.warpAffine(pixels, matrix, (len(along), max(1, round(row.height))), flags=cv2.INTER_NEAREST)
    return along, strip.mean(axis=0) >= least_share
