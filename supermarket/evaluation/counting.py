"""How well products are counted: precision, recall and confusion of one box per object, at IoU 0.5."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from supermarket.formats.records import Record
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.processing.nms import area, nms, pairwise_intersection, pairwise_iou
from supermarket.runtime.processing.selection import BoxFilter

MATCH_IOU = 0.5
# No threshold is chosen below this.
MIN_CONF = 0.01
_UNMATCHED = -1


@dataclass(frozen=True)
class Matches:
    """The counted boxes of a split, best first, matched to its labelled objects.

    ``scores``, ``class_ids`` and ``true_ids`` are ``(n,)``. A true id is the class of the object that the box covers,
    or -1 for none. ``objects_per_class`` counts the labelled objects.
    """

    scores: np.ndarray
    class_ids: np.ndarray
    true_ids: np.ndarray
    objects_per_class: np.ndarray

    def curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Precision, recall and F1 over all classes when the threshold is each of ``scores``."""
        # A threshold keeps all the boxes that tie with it.
        kept = np.searchsorted(-self.scores, -self.scores, side="right")
        hits = np.cumsum(self.class_ids == self.true_ids)[kept - 1]
        objects = self.objects_per_class.sum()
        return hits / kept, hits / objects, 2 * hits / (kept + objects)

    def best_conf(self) -> float:
        """The threshold of the best F1, midway to the next score so that rounding does not move a box across it."""
        _, _, f1 = self.curves()
        if not f1.any():
            return BoxFilter.conf
        weakest_kept = self.scores[f1.argmax()]
        return float(weakest_kept + self.scores[self.scores < weakest_kept].max(initial=MIN_CONF)) / 2

    def confusion(self, conf: float) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns). The last row and column are the background."""
        size = len(self.objects_per_class) + 1
        counts = np.zeros((size, size), np.int64)
        kept = self.scores >= conf
        np.add.at(counts, (self.true_ids[kept], self.class_ids[kept]), 1)
        counts[:-1, -1] = self.objects_per_class - counts[:-1].sum(axis=1)
        return counts


def one_per_object(found: Detections) -> Detections:
    """Boxes that were found under ``scoring_filter``, thinned out to one for each object as the default NMS would."""
    found = found.select(found.scores >= MIN_CONF)
    return found.select(nms(found.boxes, BoxFilter.iou, max(1, len(found))))


def match(records: Sequence[Record], found: Sequence[Detections], class_count: int) -> Matches:
    """Match the boxes ``found`` in each of the ``records`` to its labels. An object goes to the best box on it."""
    photos = [_match_photo(record, detections) for record, detections in zip(records, found, strict=True)]
    scores = np.concatenate([photo.scores for photo in photos])
    class_ids = np.concatenate([photo.class_ids for photo in photos])
    true_ids = np.concatenate([photo.true_ids for photo in photos])
    order = np.argsort(-scores, kind="stable")
    labels = np.concatenate([record.labels[~record.crowd] for record in records])
    return Matches(scores[order], class_ids[order], true_ids[order], np.bincount(labels, minlength=class_count))


class _PhotoMatches(NamedTuple):
    scores: np.ndarray
    class_ids: np.ndarray
    true_ids: np.ndarray


def _match_photo(record: Record, found: Detections) -> _PhotoMatches:
    labels = record.labels[~record.crowd]
    overlaps = pairwise_iou(found.boxes, record.boxes[~record.crowd])
    overlaps[overlaps < MATCH_IOU] = 0
    true_ids = np.full(len(found), _UNMATCHED)
    # An object goes to a box of its own class if there is one, and only then to another class's, as a confusion.
    for allowed in (found.class_ids[:, None] == labels, np.ones_like(overlaps, bool)):
        covers_an_object = ((overlaps > 0) & allowed).any(axis=1)
        for index in np.flatnonzero(covers_an_object & (true_ids == _UNMATCHED)):
            candidates = np.where(allowed[index], overlaps[index], 0)
            if candidates.any():
                true_ids[index] = labels[candidates.argmax()]
                overlaps[:, candidates.argmax()] = 0
    # As in COCO, a box inside a crowd region of its class is neither right nor wrong.
    inside = pairwise_intersection(found.boxes, record.boxes[record.crowd]) >= MATCH_IOU * area(found.boxes)[:, None]
    excused = (inside & (found.class_ids[:, None] == record.labels[record.crowd])).any(axis=1)
    counted = (true_ids != _UNMATCHED) | ~excused
    return _PhotoMatches(found.scores[counted], found.class_ids[counted], true_ids[counted])
