"""A segmentor's scores on a split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.masks import count_values
from supermarket.formats.pixel_labels import MaskSplit
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND
from supermarket.runtime.predictors.segmentation import SegmentationPredictor
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

_SAMPLE_PHOTOS = 4


def pixel_confusion(labelled: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Count two masks' pixels by labelled class (rows) and predicted class (columns), leaving ignored ones out."""
    return count_values(labelled, predicted)[:class_count, :class_count]


@dataclass(frozen=True)
class SegmentationReport:
    """A segmentor's results on so many ``photos``.

    ``confusion`` counts their pixels as ``pixel_confusion`` does. ``samples`` has a few of the photos, each with its
    labelled and its predicted mask.
    """

    class_names: Sequence[str]
    confusion: np.ndarray
    photos: int = 0
    samples: Sequence[tuple[Record, np.ndarray, np.ndarray]] = field(default=(), repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The contents of ``metrics.json``. As in mmseg, a class neither labelled nor predicted counts nowhere."""
        hits = self.confusion.diagonal()
        labelled = self.confusion.sum(axis=1)
        predicted = self.confusion.sum(axis=0)
        if not labelled.any():
            raise UserError("Every pixel of the split is ignored, so there is nothing to score.")
        per_class = {
            name: _pixel_scores(int(hits[index]), int(labelled[index]), int(predicted[index]))
            for index, name in enumerate(self.class_names)
            if labelled[index] or predicted[index]
        }
        # A background after the masks' own classes was added for areas of 255, which no score counts.
        if self.class_names[-1] == BACKGROUND and not labelled[-1]:
            per_class.pop(BACKGROUND, None)
        return {
            "mIoU": float(np.mean([scores["IoU"] for scores in per_class.values()])),
            "mDice": float(np.mean([scores["Dice"] for scores in per_class.values()])),
            "pixel_accuracy": float(hits.sum() / labelled.sum()),
            "photos": self.photos,
            "per_class": per_class,
            "classes": list(self.class_names),
            "confusion": self.confusion.tolist(),
        }


def _pixel_scores(hits: int, labelled: int, predicted: int) -> dict[str, float]:
    return {
        "IoU": hits / (labelled + predicted - hits),
        "Dice": 2 * hits / (labelled + predicted),
        "precision": hits / max(predicted, 1),
        "recall": hits / max(labelled, 1),
        "pixels": labelled,
    }


def evaluate(predictor: SegmentationPredictor, split: MaskSplit) -> SegmentationReport:
    """Run a segmentor on a split, and score its masks at each photo's own size.

    The split's classes must begin with the predictor's.
    """
    # Photos of one aspect ratio share batches.
    records = sorted(split.photos.records, key=lambda record: record.size_wh[0] / record.size_wh[1])
    shown = set(np.linspace(0, len(records) - 1, _SAMPLE_PHOTOS).astype(int).tolist())
    found = predictor.map(record.image for record in records)
    count = len(split.class_names)
    samples = []
    confusion = np.zeros((count, count), np.int64)
    pairs = zip(map_in_threads(split.mask, records), found, strict=True)
    for index, (labelled, predicted) in enumerate(track(pairs, "Testing", len(records))):
        confusion += pixel_confusion(labelled, predicted.mask, count)
        if index in shown:
            samples.append((records[index], labelled, predicted.mask))
    return SegmentationReport(split.class_names, confusion, len(records), samples)


def format_table(metrics: dict[str, Any]) -> str:
    """``SegmentationReport.to_dict`` as text. Names come last, as their width on a terminal varies by script."""
    columns = ("precision", "recall", "Dice", "IoU")
    total = np.sum(metrics["confusion"])
    lines = ["".join(f"{column:>10}" for column in ("pixels", *columns)) + "  class"]
    for name, scores in metrics["per_class"].items():
        cells = "".join(f"{scores[column]:>10.3f}" for column in columns)
        lines.append(f"{scores['pixels'] / total:>10.1%}{cells}  {name}")
    return "\n".join([*lines, f"{metrics['mDice']:>40.3f}{metrics['mIoU']:>10.3f}  mean"])
