"""What every labelling format is read into."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from supermarket.errors import UserError, did_you_mean

# Rounded label files put an edge a hair outside the image; that is not worth a report.
_UNREPORTED_OVERHANG_PX = 0.5


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled photo. Boxes are ``x0, y0, x1, y1`` in the upright image's pixels."""

    image: Path
    size_wh: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self.labels), 4) or len(self.crowd) != len(self.labels):
            raise ValueError(f"{self.image}: boxes, labels and crowd flags differ in length")

    def select(self, which: np.ndarray) -> "Record":
        return replace(self, boxes=self.boxes[which], labels=self.labels[which], crowd=self.crowd[which])


def repaired(record: Record, repairs: Counter[str]) -> Record:
    """Clip boxes to the image, drop empty and repeated ones, and count each in ``repairs``."""
    boxes = record.boxes.clip(0, record.size_wh * 2)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    overhangs = (np.abs(boxes - record.boxes) > _UNREPORTED_OVERHANG_PX).any(axis=1)
    first_rows: dict[tuple[int, bytes], int] = {}
    for row in np.flatnonzero(has_area).tolist():
        first_rows.setdefault((record.labels[row], boxes[row].tobytes()), row)
    repairs["clipped to the image"] += int((overhangs & has_area).sum())
    repairs["dropped for having no area"] += int((~has_area).sum())
    repairs["dropped as duplicates"] += int(has_area.sum()) - len(first_rows)
    return replace(record, boxes=boxes.astype(np.float32)).select(np.fromiter(first_rows.values(), np.int64))


@dataclass(frozen=True)
class Split:
    """The photos of one split. ``repairs`` counts the boxes that were changed or dropped, by reason."""

    name: str
    source: Path
    class_names: tuple[str, ...]
    records: Sequence[Record]
    repairs: Counter[str] = field(default_factory=Counter)

    def renumbered(self, class_names: Sequence[str], leave_out: Collection[str] = ()) -> "Split":
        """The same photos, with labels that index ``class_names``. Classes are matched by name."""
        if tuple(class_names) == self.class_names:
            return self
        ids = {name: index for index, name in enumerate(class_names)}
        new_ids = np.array([ids.get(name, -1) for name in self.class_names], np.int64)
        for old_id in np.unique(np.concatenate([record.labels for record in self.records])):
            name = self.class_names[old_id]
            if name not in ids and name not in leave_out:
                raise UserError(
                    f"{self.source}: the {self.name} split has boxes of {name!r}, which is not one of the "
                    f"{len(ids)} classes in use.{did_you_mean(name, ids)}"
                )
        records = [replace(record, labels=new_ids[record.labels]) for record in self.records]
        left_out = Counter({"of other classes left out": sum(int((record.labels < 0).sum()) for record in records)})
        records = [record.select(record.labels >= 0) for record in records]
        return replace(self, class_names=tuple(class_names), records=records, repairs=self.repairs + left_out)

    @property
    def box_count(self) -> int:
        return sum(int((~record.crowd).sum()) for record in self.records)

    def summary(self) -> str:
        backgrounds = sum(not len(record.labels) for record in self.records)
        text = f"{self.name}: {len(self.records)} photos ({backgrounds} background), {self.box_count} boxes"
        return "; ".join([text, *(f"{count} {reason}" for reason, count in self.repairs.items() if count)])
