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
    """A detector's results on the photos in ``records``.

    ``found`` has the boxes of the scoring protocol. They give COCO's ``precision`` table, and the ``matches`` behind
    the curves by threshold. ``counted`` has the boxes that ``predict`` gives at ``conf``, which ``confusion`` counts.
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
        """``conf`` defaults to that of the best F1, and ``predicted`` to ``found`` after the default NMS."""
        class_count = len(class_names)
        piece_records, pieces = _in_pieces(records, found)
        precision = precision_table(piece_records, pieces, class_count)
        matches = match(piece_records, [one_per_object(piece) for piece in pieces], class_count)
        conf = matches.best_conf() if conf is None else conf
        counted = [boxes.select(boxes.scores >= conf) for boxes in predicted or found]
        if predicted is None:
            counted, confusion = [one_per_object(boxes) for boxes in counted], matches.confusion(conf)
        else:
            confusion = match(*_in_pieces(records, counted), class_count).confusion(conf)
        return cls(tuple(class_names), records, found, precision, matches, conf, counted, confusion)

    def to_dict(self, training_photos: Sequence[int] = ()) -> dict[str, Any]:
        """The contents of ``metrics.json``. Classes without boxes in the split count nowhere.

        Each class's number of ``training_photos``, if known, gives the AP of frequent, common and rare classes.
        """
        hits, predicted = self.confusion.diagonal()[:-1], self.confusion.sum(axis=0)[:-1]
        objects = self.matches.objects_per_class
        return {
            "mAP": float(np.nanmean(self.precision)),
            "mAP50": float(np.nanmean(self.precision[0])),
            **{f"mAP_{rarity}": self._mean_ap(training_photos, rarity) for rarity in RARITIES if training_photos},
            **_counting_scores(hits.sum(), predicted.sum(), objects.sum()),
            "conf": self.conf,
            "photos": len(self.records),
            "boxes": int(objects.sum()),
            "capped_photos": sum(detections.capped for detections in self.found),
            "per_class": {
                name: {
                    "AP": float(self.precision[:, :, index].mean()),
                    "AP50": float(self.precision[0, :, index].mean()),
                    **_counting_scores(hits[index], predicted[index], objects[index]),
                    "boxes": int(objects[index]),
                    **({"rarity": rarity_of(training_photos[index])} if training_photos else {}),
                }
                for index, name in enumerate(self.class_names)
                if objects[index]
            },
        }

    def _mean_ap(self, training_photos: Sequence[int], rarity: str) -> float | None:
        chosen = np.array([rarity_of(count) == rarity for count in training_photos]) & (
            self.matches.objects_per_class > 0
        )
        return float(self.precision[:, :, chosen].mean()) if chosen.any() else None


def _in_pieces(records: Sequence[Record], found: Sequence[Detections]) -> tuple[list[Record], list[Detections]]:
    pieces = [piece for photo in zip(records, found, strict=True) for piece in _pieces_of(*photo)]
    return [record for record, _ in pieces], [detections for _, detections in pieces]


def _pieces_of(record: Record, found: Detections) -> Iterator[tuple[Record, Detections]]:
    """A crowded photo as several small ones that score the same. Each has all the crowd regions."""
    objects, crowds = np.flatnonzero(~record.crowd), np.flatnonzero(record.crowd)
    if len(objects) < _CROWDED:
        yield record, found
        return
    for group in neighbourhoods(np.vstack([found.boxes, record.boxes[objects]]), min(MATCH_IOU, BoxFilter.iou)):
        own = np.r_[objects[group[group >= len(found)] - len(found)], crowds]
        piece = Record(record.image, record.size_wh, record.boxes[own], record.labels[own], record.crowd[own])
        yield piece, found.select(group[group < len(found)])


def _counting_scores(hits: int, predicted: int, objects: int) -> dict[str, float]:
    return {
        "precision": float(hits / max(predicted, 1)),
        "recall": float(hits / objects),
        "F1": float(2 * hits / (predicted + objects)),
    }


def scoring_filter(split: Split) -> BoxFilter:
    return BoxFilter.for_scoring(max(len(record.labels) for record in split.records))


def evaluate(predictor: DetectionPredictor, split: Split, choose_conf: bool = False) -> DetectionReport:
    """Score AP under the scoring protocol, and precision, recall and F1 of the boxes that ``predictor`` itself gives.

    With ``choose_conf``, its threshold gives way to that of the best F1. The split's labels must index its classes.
    """
    scoring = replace(scoring_filter(split), nms=predictor.box_filter.nms)
    own = replace(predictor.box_filter, conf=MIN_CONF) if choose_conf else predictor.box_filter
    # Photos of one aspect ratio share batches.
    records = sorted(split.records, key=lambda record: record.size_wh[0] / record.size_wh[1])
    results = map_under(predictor, [scoring, own], (record.image for record in records))
    found, predicted = zip(*track(results, "Testing", len(records)), strict=True)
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
