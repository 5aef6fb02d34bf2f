"""A dataset's labels as a class for each pixel, from its PNG masks or from its outlines."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.images.masks import count_values, read_mask
from supermarket.formats.images.surroundings import surroundings
from supermarket.formats.paths import split_named
from supermarket.formats.records import Record, Split
from supermarket.formats.sample_photos import evenly_spaced
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, IGNORE_VALUE, rasterise

logger = logging.getLogger(__name__)
UNLABELLED = ("auto", "background", "ignore")
# Where shapes cover more of a photo than this, the labellers mark everything, and a photo without any is not done yet.
_DENSE_COVER = 0.5
_MASKS_SEARCHED_FOR_SURROUNDINGS = 100


class PixelLabels:
    """A dataset's labels as masks: from its PNG masks if it has any, and otherwise from its outlines.

    ``from_masks`` says which, and ``class_names`` are the classes that the masks index. Raises ``UserError`` for a
    dataset that has neither, or more than 255 classes.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.from_masks = any(record.mask for record in dataset.records)
        if self.from_masks:
            names = [BACKGROUND if name == BACKGROUND_NAME else name for name in dataset.mask_legend.names]
        else:
            shapes = (shape for record in self._outlined for shape in record.outlines)
            drawn = {shape.name for shape in shapes}
            names = list(dict.fromkeys([BACKGROUND, *(name for name in dataset.class_names if name in drawn)]))
            if len(names) == 1:
                raise UserError(_no_outlines_message(dataset))
        if len(names) > IGNORE_VALUE:
            raise UserError(f"{dataset.path} has {len(names)} classes, and a mask holds {IGNORE_VALUE}.")
        self.class_names = tuple(names)

    @cached_property
    def _outlined(self) -> list[Record]:
        return [record for record in self.dataset.records if any(shape.parts for shape in record.outlines)]

    @cached_property
    def _outlined_labels(self) -> set[int]:
        names = {shape.name for record in self._outlined for shape in record.outlines if shape.parts}
        return {label for label, name in enumerate(self.dataset.class_names) if name in names}

    @cached_property
    def _is_dense(self) -> bool:
        """Whether the boxes of the outlined photos cover most of them, on average."""
        covers = []
        for record in self._outlined:
            box_areas = (record.boxes[:, 2:] - record.boxes[:, :2]).prod(axis=1)
            covers.append(box_areas.sum() / np.prod(record.size_wh))
        return bool(np.minimum(covers, 1).mean() > _DENSE_COVER)

    def _why_passed_over(self, record: Record) -> str | None:
        """The kind of note for a photo that is not labelled by pixel, or ``None`` for one that is."""
        if self.from_masks:
            return None if record.mask else "photos without a mask passed over"
        if any(shape.parts for shape in record.outlines):
            return None
        if not len(record.labels):
            return "photos without labels passed over" if self._is_dense else None
        # A box is a rectangular outline only in a class that is outlined elsewhere. Otherwise it is for the detector.
        is_outline = self._outlined_labels.issuperset(record.labels.tolist())
        return None if is_outline else "photos with only a detector's boxes passed over"

    def classes_to_train(self, chosen: Sequence[str], unlabelled: str) -> tuple[str, ...]:
        """A segmentor's classes: ``chosen``, and background where some pixels would otherwise have no class.

        ``unlabelled`` is ``auto``, ``background`` or ``ignore``, and says what becomes of pixels without a label.
        Raises ``UserError`` if that leaves fewer than two classes.
        """
        if unlabelled not in UNLABELLED:
            raise UserError(f"unlabelled must be one of {', '.join(UNLABELLED)}, not {unlabelled!r}.")
        if unlabelled == "ignore" and not self.from_masks:
            names = tuple(name for name in chosen if name != BACKGROUND)
        elif unlabelled == "ignore" or BACKGROUND in chosen:
            names = tuple(chosen)
        elif unlabelled == "background" or set(self.class_names) - set(chosen):
            names = (BACKGROUND, *chosen)
        elif self._shows_surroundings():
            logger.info(
                "The masks leave wide areas at their edges at 255, such as the floor. The model learns those as the "
                "class %r. To ignore them, pass --cfg-options unlabelled=ignore.",
                BACKGROUND,
            )
            names = (*chosen, BACKGROUND)  # Last, so that the other classes keep the masks' own numbers.
        else:
            names = tuple(chosen)
        if len(names) < 2:
            raise UserError(
                f"A segmentor needs two classes to tell apart, but {self.dataset.path} gives only {list(names)}. "
                "Set unlabelled=background, with --cfg-options."
            )
        return names

    def _shows_surroundings(self) -> bool:
        masked = [record for record in self.dataset.records if record.mask]
        sample = evenly_spaced(masked, _MASKS_SEARCHED_FOR_SURROUNDINGS)
        return any(surroundings(self.mask(record)).any() for record in sample)

    def split(
        self, name: str, class_names: Sequence[str], leave_out: Collection[str] = (), unlabelled: str = "auto"
    ) -> "MaskSplit":
        """The photos of the split ``name`` that are labelled by pixel, with masks that index ``class_names``.

        ``MaskSplit`` describes ``leave_out`` and ``unlabelled``. Raises ``UserError`` if the split has no such photo.
        """
        photos = self._photos(split_named(name) or name)
        passed_over = Counter(filter(None, map(self._why_passed_over, photos.records)))
        records = [record for record in photos.records if not self._why_passed_over(record)]
        if not records:
            raise UserError(
                f"{photos.source}: none of the {len(photos.records)} {photos.name} photos has a mask or outlines."
            )
        photos = replace(photos, records=records, notes=photos.notes + passed_over)
        return MaskSplit(self, photos, tuple(class_names), tuple(leave_out), unlabelled)

    def _photos(self, name: str) -> Split:
        photos = self.dataset.split(name).renumbered(self.dataset.class_names)
        if not self.dataset.holds_out or name in (ALL, "test"):
            return photos
        from supermarket.formats.splits.holdout import hold_out  # scipy is slow to import

        # Held out among these alone, or a set with few masks could have none on one side.
        pool = [record for side in ("train", "val") for record in self.dataset.split(side).records]
        train, val = hold_out([record for record in pool if not self._why_passed_over(record)])
        others = [record for record in photos.records if self._why_passed_over(record)]
        if name == "train":
            return replace(photos, records=[*train, *others])
        # The note of a held-out split counts its photos.
        notes = Counter(dict.fromkeys(photos.notes, len(val)))
        return replace(photos, records=[*val, *others], notes=notes)

    def mask(self, record: Record) -> np.ndarray:
        """A photo's ``(height, width)`` uint8 mask of indices into ``class_names``, with 255 for no label."""
        if self.from_masks:
            return read_mask(record, self.dataset.mask_legend)
        values = {name: value for value, name in enumerate(self.class_names)}
        return rasterise(record.shapes(self.dataset.class_names), record.size_wh, values)


@dataclass(frozen=True)
class MaskSplit:
    """A split's photos with masks in a model's ``class_names``, which are matched with the dataset's by name.

    Classes in ``leave_out`` become background or, for a model without that class, are ignored. Pixels of any other
    class raise ``UserError``. Pixels without a label are treated as those left out if ``unlabelled`` is ``background``,
    and otherwise keep the value 255.
    """

    labels: PixelLabels
    photos: Split
    class_names: tuple[str, ...]
    leave_out: tuple[str, ...]
    unlabelled: str

    @cached_property
    def _new_values(self) -> np.ndarray:
        """A table from each of the 256 values in the dataset's masks to the model's."""
        ids = {name: index for index, name in enumerate(self.class_names)}
        other = ids.get(BACKGROUND, IGNORE_VALUE)
        table = np.full(256, other if self.unlabelled == "background" else IGNORE_VALUE, np.uint8)
        table[: len(self.labels.class_names)] = [ids.get(name, other) for name in self.labels.class_names]
        return table

    def mask(self, record: Record) -> np.ndarray:
        """The ``(height, width)`` uint8 mask that a prediction is scored against. 255 is ignored."""
        return self._renumbered(self.labels.mask(record), record)

    def training_mask(self, record: Record) -> np.ndarray:
        """The ``(height, width)`` uint8 mask to learn from.

        It equals ``mask``, except that under ``auto`` the floor and ceiling that a PNG leaves at 255 are background.
        """
        stored = self.labels.mask(record)
        mask = self._renumbered(stored, record)
        if self.unlabelled == "auto" and self.labels.from_masks and BACKGROUND in self.class_names:
            mask[surroundings(stored)] = self.class_names.index(BACKGROUND)
        return mask

    def _renumbered(self, stored: np.ndarray, record: Record) -> np.ndarray:
        for value, name in enumerate(self.labels.class_names):
            if name not in self.class_names and name not in self.leave_out and count_values(stored)[value]:
                raise UserError(
                    f"{record.mask or record.image} has pixels of {name!r}, which is not one of the classes in use: "
                    f"{', '.join(self.class_names)}.{did_you_mean(name, self.class_names)}"
                )
        return cv2.LUT(stored, self._new_values)

    def summary(self) -> str:
        """One line for the log, with the number of photos, the kind of their labels, and the notes."""
        kind = "PNG masks" if self.labels.from_masks else "outlines"
        notes = (f"{count} {note}" for note, count in self.photos.notes.items())
        return "; ".join([f"{self.photos.name}: {len(self.photos.records)} photos with {kind}", *notes])


def _no_outlines_message(dataset: Dataset) -> str:
    if not any(record.is_labelled for record in dataset.records):
        return (
            f"{dataset.path}: none of the {len(dataset.records)} photos has a mask or outlines. Masks need "
            "'mask_names' in a data.yaml, and sit where the last 'images' in a photo's path becomes 'masks'."
        )
    return (
        f"{dataset.path} has boxes but no masks or outlines, so a segmentor would learn rectangles. Train a detector, "
        "such as configs/yolov5s_supermarket.py, or paint the boxes with 'supermarket data convert --to masks'."
    )
