"""What every labelling format is read into."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.shapes import Shape


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled photo, with ``n`` boxes. Positions are in the pixels of the upright photo.

    Attributes:
        image: The photo's file.
        size_wh: Its width and height, after any EXIF rotation.
        boxes: ``(n, 4)`` float32 ``x0, y0, x1, y1``.
        labels: ``(n,)`` int64 indices into the split's ``class_names``.
        crowd: ``(n,)`` bool, true for a region of many objects, which is neither trained on nor scored.
        outlines: All shapes in drawing order if any is more than a box, and otherwise empty.
        mask: A PNG file of class ids, if the photo has one.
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
        """Whether the photo has a box or a mask. Otherwise it is a background photo."""
        return bool(len(self.labels) or self.mask)

    def shapes(self, class_names: Sequence[str]) -> Sequence[Shape]:
        """The photo's outlines or, if it has none, its boxes as shapes. ``labels`` index ``class_names``."""
        if self.outlines:
            return self.outlines
        rows = zip(self.labels.tolist(), self.boxes.tolist(), self.crowd.tolist(), strict=True)
        return [Shape(class_names[label], tuple(box), crowd=crowd) for label, box, crowd in rows]


class _BoxColumns(NamedTuple):
    """An entry for each box of a split."""

    photo_indices: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray


@dataclass(frozen=True)
class Split:
    """The photos of one split, such as ``train``, with labels that index ``class_names``.

    ``source`` is the file or folder that it was read from. ``notes`` counts what was changed or dropped on reading, by
    kind.
    """

    name: str
    source: Path
    class_names: tuple[str, ...]
    records: Sequence[Record]
    notes: Counter[str] = field(default_factory=Counter)

    def renumbered(self, class_names: Sequence[str], leave_out: Collection[str] = ()) -> "Split":
        """The same photos, with labels that index ``class_names``. Classes are matched by name.

        Boxes of a class that is not among them are dropped if ``leave_out`` names it, and raise ``UserError`` if not.
        """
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
    def _box_columns(self) -> _BoxColumns:
        box_counts = [len(record.labels) for record in self.records]
        # The empty arrays let a split without photos be concatenated.
        return _BoxColumns(
            photo_indices=np.arange(len(self.records)).repeat(box_counts),
            labels=np.concatenate([np.empty(0, np.int64), *(record.labels for record in self.records)]),
            crowd=np.concatenate([np.empty(0, bool), *(record.crowd for record in self.records)]),
        )

    def boxes_per_class(self, with_crowds: bool = False) -> np.ndarray:
        """The ``(classes,)`` numbers of boxes. Crowd regions count only ``with_crowds``."""
        boxes = self._box_columns
        labels = boxes.labels if with_crowds else boxes.labels[~boxes.crowd]
        return np.bincount(labels, minlength=len(self.class_names))

    def photos_per_class(self) -> np.ndarray:
        """The ``(classes,)`` numbers of photos that have a box or a crowd region of each class."""
        boxes = self._box_columns
        class_count = max(1, len(self.class_names))
        # One number for each pair of a photo and a class, so that sorting brings the repeats together.
        pairs = np.sort(boxes.photo_indices * class_count + boxes.labels)
        is_first = np.diff(pairs, prepend=-1) > 0
        return np.bincount(pairs[is_first] % class_count, minlength=len(self.class_names))

    @property
    def box_count(self) -> int:
        """The number of boxes, without crowd regions."""
        return int(self.boxes_per_class().sum())

    def summary(self) -> str:
        """One line for the log, with the numbers of photos, boxes and masks, and the notes."""
        backgrounds = [record for record in self.records if not record.is_labelled]
        masks = [record.mask for record in self.records if record.mask]
        text = f"{self.name}: {len(self.records)} photos ({len(backgrounds)} background), {self.box_count} boxes"
        if masks:
            text += f", {len(masks)} masks"
        for kind, count in self.notes.items():
            text += f"; {count} {kind}"
        return text
