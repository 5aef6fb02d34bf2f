"""From a YOLOv5 head's logits to boxes.

A head gives one row per cell and anchor: ``x, y, width, height, objectness`` and a logit per class.
Rows are ordered by level, cell row, cell column and anchor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, NamedTuple

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.nms import METHODS, area, nms

OBJECTNESS = 4
_MIN_CANDIDATES = 30_000


@dataclass(frozen=True)
class BoxFilter:
    """Which boxes are kept. The defaults give what gets counted: one class per box and class-agnostic NMS.

    ``class_aware`` lets boxes compete only within a class. ``per_class`` also gives a box each class that passes.
    """

    SETTINGS: ClassVar = ("conf", "iou", "max_boxes", "nms", "class_aware")

    conf: float = 0.25
    iou: float = 0.5
    max_boxes: int = 5000
    per_class: bool = False
    nms: str = "standard"
    class_aware: bool = False

    def __post_init__(self) -> None:
        if self.nms not in METHODS:
            raise UserError(f"The NMS type must be one of {', '.join(METHODS)}, not {self.nms!r}.")
        if not all(isinstance(value, Real) and 0 <= float(value) <= 1 for value in (self.conf, self.iou)):
            raise UserError(f"conf and iou must lie between 0 and 1, not {self.conf} and {self.iou}.")
        if not isinstance(self.max_boxes, int | np.integer) or self.max_boxes < 1:
            raise UserError(f"max_boxes must be a whole number, at least 1, not {self.max_boxes}.")

    @classmethod
    def for_scoring(cls, max_boxes_per_photo: int) -> "BoxFilter":
        """The protocol of published figures, with its cap of 300 boxes raised for crowded photos."""
        return cls(conf=0.001, iou=0.6, max_boxes=max(300, 3 * max_boxes_per_photo), per_class=True)

    @property
    def by_class(self) -> bool:
        return self.per_class or self.class_aware

    @property
    def min_objectness_logit(self) -> float:
        """A score is objectness times class probability, so rows below this need no decoding."""
        conf = min(max(self.conf, 1e-9), 1 - 1e-9)
        return math.log(conf / (1 - conf))


class Candidates(NamedTuple):
    """Decoded rows: boxes in the network input's pixels, and a score per row and class."""

    boxes: np.ndarray
    scores: np.ndarray


def decode(
    logits: np.ndarray,
    rows: np.ndarray,
    input_wh: tuple[int, int],
    anchors_wh: np.ndarray,
    strides: Sequence[int],
) -> Candidates:
    """Decode the ``logits`` of the head's ``rows``. ``anchors_wh`` is ``(levels, anchors, 2)``, in pixels."""
    level_strides = np.asarray(strides)
    columns = input_wh[0] // level_strides
    level_sizes = columns * (input_wh[1] // level_strides) * anchors_wh.shape[1]
    level_ends = level_sizes.cumsum()
    level = np.searchsorted(level_ends, rows, side="right")
    cell, anchor = np.divmod(rows - (level_ends - level_sizes)[level], anchors_wh.shape[1])
    cell_xy = np.stack(np.divmod(cell, columns[level])[::-1], axis=1)

    with np.errstate(over="ignore"):
        values = 1 / (1 + np.exp(-logits))
    centre = (values[:, :2] * 2 - 0.5 + cell_xy) * level_strides[level, None]
    half_size = (values[:, 2:4] * 2) ** 2 * anchors_wh[level, anchor] / 2
    boxes = np.hstack([centre - half_size, centre + half_size])
    return Candidates(boxes, values[:, OBJECTNESS + 1 :] * values[:, OBJECTNESS, None])


def decode_levels(
    levels: Sequence[np.ndarray], anchors_wh: np.ndarray, strides: Sequence[int], box_filter: BoxFilter
) -> Candidates:
    """One image's ``(anchors * row, height, width)`` logits by level. Only rows whose objectness passes are read."""
    logits, rows, start, anchors = [], [], 0, anchors_wh.shape[1]
    for level in levels:
        by_anchor = level.reshape(anchors, -1, level.shape[1] * level.shape[2])
        passing = np.flatnonzero(box_filter.min_objectness_logit <= by_anchor[:, OBJECTNESS].T)
        cell, anchor = np.divmod(passing, anchors)
        logits.append(by_anchor[anchor, :, cell])
        rows.append(start + passing)
        start += anchors * by_anchor.shape[2]
    input_wh = (levels[0].shape[2] * strides[0], levels[0].shape[1] * strides[0])
    return decode(np.concatenate(logits), np.concatenate(rows), input_wh, anchors_wh, strides)


def select(
    candidates: Candidates, letterbox: Letterbox, box_filter: BoxFilter, class_names: tuple[str, ...]
) -> Detections:
    """Threshold and suppress ``candidates``, and give what is left in the original photo's pixels."""
    boxes = letterbox.boxes_to_original(candidates.boxes)
    on_photo = area(boxes) > 0
    if box_filter.per_class:
        rows, class_ids = np.nonzero((candidates.scores >= box_filter.conf) & on_photo[:, None])
    else:
        rows = np.flatnonzero((candidates.scores.max(axis=1) >= box_filter.conf) & on_photo)
        class_ids = candidates.scores[rows].argmax(axis=1)
    scores = candidates.scores[rows, class_ids]
    max_candidates = max(_MIN_CANDIDATES, 10 * box_filter.max_boxes)
    order = np.argsort(-scores)[:max_candidates]
    # One box more than the cap tells whether the cap cut anything.
    groups = class_ids[order] if box_filter.by_class else None
    kept = order[nms(boxes[rows[order]], box_filter.iou, box_filter.max_boxes + 1, groups, box_filter.nms)]
    capped = len(kept) > box_filter.max_boxes or len(scores) > max_candidates
    kept = kept[: box_filter.max_boxes]
    return Detections(boxes[rows[kept]], scores[kept], class_ids[kept], class_names, capped)
