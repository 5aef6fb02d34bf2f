"""What every labelling format is read into."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.shapes import Shape


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled photo. Boxes are ``x0, y0, x1, y1`` in the upright image's pixels.

    ``outlines`` holds the shapes in drawing order, where any is more than a box. ``mask`` is a PNG of class ids.
    """

    image: Path
    size_wh: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    outlines: tuple[Shape, ...] = ()
    mask: Path | None = None

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self.labels), 4) or len(self.crowd) != len(self.labels):
            raise ValueError(f"{self.image}: boxes, labels and crowd flags differ in length")

    @property
    def is_labelled(self) -> bool:
        return bool(len(self.labels) or self.mask)

    def shapes(self, class_names: Sequence[str]) -> Sequence[Shape]:
        rows = zip(self.labels.tolist(), self.boxes.tolist(), self.crowd.tolist(), strict=True)
        return self.outlines or [Shape(class_names[label], tuple(box), (), crowd) for label, box, crowd in rows]


@dataclass(frozen=True)
class Split:
    """The photos of one split. ``notes`` counts what was changed or dropped on reading, by kind."""

    name: str
    source: Path
    class_names: tuple[str, ...]
    records: Sequence[Record]
    notes: Counter[str] = field(default_factory=Counter)

    def renumbered(self, class_names: Sequence[str], leave_out: Collection[str] = ()) -> "Split":
        """The same photos, with labels that index ``class_names``. Classes are matched by name."""
        if tuple(class_names) == self.class_names:
            return self
        ids = {name: index for index, name in enumerate(class_names)}
        new_ids = np.array([ids.get(name, -1) for name in self.class_names], np.int64)
        counts = self.boxes_per_class(with_crowds=True)
        dropped = {
            name: int(count) for name, count in zip(self.class_names, counts, strict=True) if count and name not in ids
        }
        for name in dropped:
            if name not in leave_out:
                raise UserError(
                    f"{self.source}: the {self.name} split has boxes of {name!r}, which is not one of the "
                    f"{len(ids)} classes in use.{did_you_mean(name, ids)}"
                )

        def renumber(record: Record) -> Record:
            kept = new_ids[record.labels] >= 0
            outlines = tuple(shape for shape in record.outlines if shape.name not in dropped)
            labels = new_ids[record.labels[kept]]
            return replace(record, boxes=record.boxes[kept], labels=labels, crowd=record.crowd[kept], outlines=outlines)

        notes = self.notes + Counter({"boxes of other classes left out": sum(dropped.values())})
        return Split(self.name, self.source, tuple(class_names), list(map(renumber, self.records)), notes)

    @cached_property
    def box_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For every box of the split: its photo's index, its label and its crowd flag."""
        photos = np.arange(len(self.records)).repeat([len(record.labels) for record in self.records])
        labels = np.concatenate([np.empty(0, np.int64), *(record.labels for record in self.records)])
        return photos, labels, np.concatenate([np.empty(0, bool), *(record.crowd for record in self.records)])

    def boxes_per_class(self, with_crowds: bool = False) -> np.ndarray:
        _, labels, crowd = self.box_table
        return np.bincount(labels if with_crowds else labels[~crowd], minlength=len(self.class_names))

    def photos_per_class(self) -> np.ndarray:
        photos, labels, _ = self.box_table
        count = max(1, len(self.class_names))
        pairs = np.sort(photos * count + labels)
        return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % count, minlength=len(self.class_names))

    @property
    def box_count(self) -> int:
        return int(self.boxes_per_class().sum())

    def summary(self) -> str:
        backgrounds = sum(not record.is_labelled for record in self.records)
        masks = sum(record.mask is not None for record in self.records)
        text = f"{self.name}: {len(self.records)} photos ({backgrounds} background), {self.box_count} boxes"
        return "; ".join(
            [text + f", {masks} masks" * bool(masks), *(f"{count} {kind}" for kind, count in self.notes.items())]
        )
