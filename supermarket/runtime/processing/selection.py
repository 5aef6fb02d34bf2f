"""Choosing a photo's boxes from a detector's candidates, by score and by NMS."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, NamedTuple

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.nms import METHODS, area, nms

# NMS looks at this many of the best candidates, or at ten times `max_boxes` if that is more.
MIN_CANDIDATES = 30_000


@dataclass(frozen=True)
class BoxFilter:
    """Which boxes are kept. The defaults give what gets counted: one class per box and class-agnostic NMS.

    A box needs a score of ``conf``, and is dropped if it overlaps a better one by more than ``iou``, as measured by the
    method ``nms``. A photo keeps at most ``max_boxes``. ``class_aware`` lets boxes compete only within a class.
    ``per_class`` does so too, and also keeps a box once for each class that passes.
    """

    # The fields that a user sets, and that a bundle stores.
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
        """Return the filter of published figures, with its cap of 300 boxes raised for crowded photos."""
        return cls(conf=0.001, iou=0.6, max_boxes=max(300, 3 * max_boxes_per_photo), per_class=True)

    @property
    def by_class(self) -> bool:
        """Whether boxes compete only with those of their own class."""
        return self.per_class or self.class_aware


class Candidates(NamedTuple):
    """``(n, 4)`` boxes as ``x0, y0, x1, y1`` in the network input's pixels, and their ``(n, classes)`` scores."""

    boxes: np.ndarray
    scores: np.ndarray


def select(
    candidates: Candidates, letterbox: Letterbox, box_filter: BoxFilter, class_names: tuple[str, ...]
) -> Detections:
    """Return the candidates that pass the filter's score and NMS, best first, in the original photo's pixels."""
    boxes = letterbox.boxes_to_original(candidates.boxes)
    on_photo = area(boxes) > 0
    if box_filter.per_class:
        rows, class_ids = np.nonzero((candidates.scores >= box_filter.conf) & on_photo[:, None])
    else:
        rows = np.flatnonzero((candidates.scores.max(axis=1) >= box_filter.conf) & on_photo)
        class_ids = candidates.scores[rows].argmax(axis=1)
    scores = candidates.scores[rows, class_ids]
    max_candidates = max(MIN_CANDIDATES, 10 * box_filter.max_boxes)
    best_first = np.argsort(-scores)[:max_candidates]
    groups = class_ids[best_first] if box_filter.by_class else None
    # One box more than the cap tells whether the cap cut anything.
    survivors = nms(boxes[rows[best_first]], box_filter.iou, box_filter.max_boxes + 1, groups, box_filter.nms)
    kept = best_first[survivors]
    capped = len(kept) > box_filter.max_boxes or len(scores) > max_candidates
    kept = kept[: box_filter.max_boxes]
    return Detections(boxes[rows[kept]], scores[kept], class_ids[kept], class_names, capped)
