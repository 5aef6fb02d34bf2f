"""A detector's scores on a split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from supermarket.evaluation.average_precision import precision_table
from supermarket.evaluation.counting import MATCH_IOU, MIN_CONF, Matches, match, one_per_object
from supermarket.evaluation.rarity import RARITIES, rarity_of
from supermarket.formats.records import Record, Split
from supermarket.runtime.predictors.detection import DetectionPredictor
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.predictors.shared_pass import map_under
from supermarket.runtime.processing.neighbourhoods import neighbourhoods
from supermarket.runtime.processing.selection import BoxFilter
from supermarket.support.progress import track

_CROWDED = 200


@dataclass(frozen=True)
class DetectionReport:
    """A detector's results on the labelled photos in ``records``.

    Attributes:
        found: Each photo's boxes under ``scoring_filter``.
        precision: COCO's table for those boxes, as ``precision_table`` gives it.
        matches: Those boxes, one for each object, matched to the labels. They give the curves by threshold.
        conf: The confidence at which boxes are counted.
        counted: Each photo's boxes as ``predict`` gives them at ``conf``.
        confusion: The counts of those, as ``Matches.confusion`` gives them.
    """

    class_names: tuple[str, ...]
    records: Sequence[Record]
    found: Sequence[Detections]
    precision: np.ndarray
    matches: Matches
    conf: float
    counted: Sequence[Detections]
    confusion: np.ndarray

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        found: Sequence[Detections],
        class_names: Sequence[str],
        predicted: Sequence[Detections] | None = None,
        conf: float | None = None,
    ) -> "DetectionReport":
        """Score the boxes ``found`` under ``scoring_filter`` in each of the ``records``.

        ``predicted`` has the boxes to count, by default ``found`` after the default NMS. ``conf`` is the confidence at
        which to count them, by default that of the best F1.
        """
        class_count = len(class_names)
        piece_records, pieces = _in_pieces(records, found)
        precision = precision_table(piece_records, pieces, class_count)
        matches = match(piece_records, [one_per_object(piece) for piece in pieces], class_count)
        conf = matches.best_conf() if conf is None else conf
        counted = [boxes.select(boxes.scores >= conf) for boxes in predicted or found]
        if predicted is None:
            counted = [one_per_object(boxes) for boxes in counted]
            confusion = matches.confusion(conf)
        else:
            counted_records, counted_pieces = _in_pieces(records, counted)
            confusion = match(counted_records, counted_pieces, class_count).confusion(conf)
        return cls(tuple(class_names), records, found, precision, matches, conf, counted, confusion)

    def to_dict(self, training_photos: Sequence[int] = ()) -> dict[str, Any]:
        """The contents of ``metrics.json``. Classes without boxes in the split count nowhere.

        Each class's number of ``training_photos``, if known, gives the AP of frequent, common and rare classes.
        """
        hits = self.confusion.diagonal()[:-1]
        predicted = self.confusion.sum(axis=0)[:-1]
        objects = self.matches.objects_per_class
        per_class = {}
        for index, name in enumerate(self.class_names):
            if not objects[index]:
                continue
            scores: dict[str, Any] = {
                "AP": float(self.precision[:, :, index].mean()),
                "AP50": float(self.precision[0, :, index].mean()),
                **_counting_scores(hits[index], predicted[index], objects[index]),
                "boxes": int(objects[index]),
            }
            if training_photos:
                scores["rarity"] = rarity_of(training_photos[index])
            per_class[name] = scores
        by_rarity = {}
        if training_photos:
            by_rarity = {f"mAP_{rarity}": self._mean_ap(training_photos, rarity) for rarity in RARITIES}
        return {
            "mAP": float(np.nanmean(self.precision)),
            "mAP50": float(np.nanmean(self.precision[0])),
            **by_rarity,
            **_counting_scores(hits.sum(), predicted.sum(), objects.sum()),
            "conf": self.conf,
            "photos": len(self.records),
            "boxes": int(objects.sum()),
            "capped_photos": len([detections for detections in self.found if detections.capped]),
            "per_class": per_class,
        }

    def _mean_ap(self, training_photos: Sequence[int], rarity: str) -> float | None:
        has_rarity = np.array([rarity_of(count) == rarity for count in training_photos])
        chosen = has_rarity & (self.matches.objects_per_class > 0)
        return float(self.precision[:, :, chosen].mean()) if chosen.any() else None


def _in_pieces(records: Sequence[Record], found: Sequence[Detections]) -> tuple[list[Record], list[Detections]]:
    """The labels and the boxes of all photos, with each crowded photo cut into pieces."""
    piece_records, pieces = [], []
    for record, detections in zip(records, found, strict=True):
        for piece_record, piece in _pieces_of(record, detections):
            piece_records.append(piece_record)
            pieces.append(piece)
    return piece_records, pieces


def _pieces_of(record: Record, found: Detections) -> Iterator[tuple[Record, Detections]]:
    """A crowded photo as several small ones that score the same. Each has all the crowd regions."""
    objects = np.flatnonzero(~record.crowd)
    crowds = np.flatnonzero(record.crowd)
    if len(objects) < _CROWDED:
        yield record, found
        return
    for group in neighbourhoods(np.vstack([found.boxes, record.boxes[objects]]), min(MATCH_IOU, BoxFilter.iou)):
        # The found boxes were stacked first, and the labelled ones after them.
        is_found = group < len(found)
        own = np.concatenate([objects[group[~is_found] - len(found)], crowds])
        piece = Record(record.image, record.size_wh, record.boxes[own], record.labels[own], record.crowd[own])
        yield piece, found.select(group[is_found])


def _counting_scores(hits: int, predicted: int, objects: int) -> dict[str, float]:
    return {
        "precision": float(hits / max(predicted, 1)),
        "recall": float(hits / objects),
        "F1": float(2 * hits / (predicted + objects)),
    }


def scoring_filter(split: Split) -> BoxFilter:
    """The box filter under which AP is scored, with a cap on boxes that suits the split's fullest photo."""
    return BoxFilter.for_scoring(max(len(record.labels) for record in split.records))


def evaluate(predictor: DetectionPredictor, split: Split, choose_conf: bool = False) -> DetectionReport:
    """Run a detector on a split, whose labels must index its classes, and score it.

    AP is scored under ``scoring_filter``. Precision, recall and F1 are those of the boxes that ``predictor`` itself
    gives or, with ``choose_conf``, would give at the confidence of the best F1.
    """
    scoring = replace(scoring_filter(split), nms=predictor.box_filter.nms)
    own = replace(predictor.box_filter, conf=MIN_CONF) if choose_conf else predictor.box_filter
    # Photos of one aspect ratio share batches.
    records = sorted(split.records, key=lambda record: record.size_wh[0] / record.size_wh[1])
    results = map_under(predictor, [scoring, own], (record.image for record in records))
    found, predicted = [], []
    for for_scoring, as_predicted in track(results, "Testing", len(records)):
        found.append(for_scoring)
        predicted.append(as_predicted)
    return DetectionReport.of(records, found, predictor.class_names, predicted, None if choose_conf else own.conf)


def format_table(metrics: dict[str, Any]) -> str:
    """``DetectionReport.to_dict`` as text. Names come last, as their width on a terminal varies by script."""
    columns = ("precision", "recall", "F1", "AP50", "AP")
    overall = {**metrics, "AP50": metrics["mAP50"], "AP": metrics["mAP"]}
    lines = ["".join(f"{column:>10}" for column in ("boxes", *columns[:-1], "AP50-95")) + "  class"]
    for name, scores in [*metrics["per_class"].items(), ("all", overall)]:
        lines.append(f"{scores['boxes']:>10}" + "".join(f"{scores[column]:>10.3f}" for column in columns) + f"  {name}")
    lines.append(f"Precision, recall and F1 count the boxes that predict gives, at confidence {metrics['conf']:.3f}.")
    by_rarity = [
        f"{rarity} {metrics[f'mAP_{rarity}']:.3f}" for rarity in RARITIES if metrics.get(f"mAP_{rarity}") is not None
    ]
    if by_rarity:
        lines.append(f"AP50-95 by rarity in training: {', '.join(by_rarity)}.")
    if metrics["capped_photos"]:
        lines.append(f"{metrics['capped_photos']} photos reached the cap on boxes, so their weakest were not scored.")
    return "\n".join(lines)
