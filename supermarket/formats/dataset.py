"""A dataset in any format, recognised from its path."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.masks import MaskLegend, settle_legend
from supermarket.formats.paths import SPLITS, absolute, split_named
from supermarket.formats.readers.choice import reader_of
from supermarket.formats.readers.common.folder_layout import ROLE_FOLDERS
from supermarket.formats.readers.common.photo_search import dataset_folder_of
from supermarket.formats.readers.common.unused_files import unused_files
from supermarket.formats.records import Record, Split
from supermarket.formats.splits.overlap import Overlap, overlap_of
from supermarket.support.memory import collector_paused

ALL = "all"


class Dataset:
    """A labelled dataset in any of the formats that are read, such as ``Dataset("shelves/data.yaml")``.

    ``location`` is its folder, or the file that describes it. ``findings`` takes what is wrong with the data; by
    default the first error is raised as a ``UserError``. Train and val share no photo, unless ``as_stated`` keeps them
    as the files name them.

    A split is read when it is first asked for. Nothing is shared between two ``Dataset`` objects, so a new one always
    sees an edited label.
    """

    @collector_paused()
    def __init__(
        self, location: str | PathLike[str], findings: Findings | None = None, as_stated: bool = False
    ) -> None:
        if not str(location).strip():
            raise UserError("The dataset's path is empty. Give a data.yaml, a COCO JSON file or a labelled folder.")
        self.path = absolute(location)
        self.findings = findings or Findings()
        self._reader = reader_of(self.path, self.findings)
        self._as_stated = as_stated
        self._raw_splits: dict[str, Split] = {}
        self._final_splits: dict[str, Split] = {}
        self._reported_notes: Counter[str] = Counter()

    @property
    def format(self) -> str:
        """The name of the format that was recognised, such as ``YOLO`` or ``COCO``."""
        return self._reader.format

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        """The names of the boxes' classes, in the dataset's own order."""
        return tuple(name for name in self._reader.class_names if name not in self._empty_unnamed_classes)

    @property
    def holds_out(self) -> bool:
        """Whether the validation split is set aside from the training photos, as the files state no separate one."""
        if "val" in self._reader.splits:
            return self._overlap.needs_holdout
        return "train" in self._reader.splits

    @property
    def val_overlaps_train(self) -> bool:
        """Whether the stated validation split has training photos, so that ``split("val")`` differs from it."""
        return "val" in self._reader.splits and (self._overlap.needs_holdout or self._overlap.remove_from == "val")

    @property
    def split_names(self) -> tuple[str, ...]:
        """Which of ``train``, ``val`` and ``test`` the dataset has. A held-out validation split counts."""
        stated = self._reader.splits
        return tuple(name for name in SPLITS if name in stated or (name == "val" and "train" in stated))

    @collector_paused()
    def split(self, name: str) -> Split:
        """Read the split ``train``, ``val`` or ``test``, or ``all`` for every photo once.

        A COCO split numbers its classes as its own file does; ``Split.renumbered`` changes that. Raises ``UserError``
        if the dataset has no such split.
        """
        if name == ALL:
            records = {record.image: record for record in self.records}
            notes: Counter[str] = Counter()
            for split in self.splits:
                notes += split.notes
            return Split(ALL, self.path, self.class_names, list(records.values()), notes)
        name = split_named(name) or name
        if name not in self.split_names:
            raise UserError(f"{self.path} has no {name} split, only {' and '.join(self.split_names)}.")
        if name not in self._final_splits:
            if self.holds_out and name != "test":
                self._final_splits.update(self._held_out_splits())
            else:
                split = self._overlap.removed_from(self._stated_split(name), self.findings)
                self._final_splits[name] = self._with_new_notes(split)
        return self._final_splits[name]

    def _stated_split(self, name: str) -> Split:
        """A split as the files state it, also where its photos are named for training too."""
        split = self._raw_split(name)
        kept = [class_name for class_name in split.class_names if class_name not in self._empty_unnamed_classes]
        return split.renumbered(kept)

    @cached_property
    def splits(self) -> list[Split]:
        """Every split, its labels indexing ``class_names``."""
        splits = []
        for name in self.split_names:
            with self.findings.carrying_on():
                splits.append(self.split(name).renumbered(self.class_names))
        return splits

    @property
    def records(self) -> list[Record]:
        """The labelled photos of all splits, their labels indexing ``class_names``."""
        return [record for split in self.splits for record in split.records]

    @cached_property
    def mask_legend(self) -> MaskLegend:
        """Which class each value in the dataset's PNG masks stands for."""
        return settle_legend(self._reader.mask_legend, self.records, self.findings)

    @cached_property
    def file_folders(self) -> set[Path]:
        """The folders that hold the photos, masks and label files."""
        photo_folders = _parents_of(photo for photos in self._photos.values() for photo in photos)
        label_folders = _parents_of(self._other_files)
        # A project's folder may hold a list or a COCO file whose photos lie elsewhere.
        given = self.path if self.path.is_dir() else self.path.parent
        is_above_photos = any(given in folder.parents[:2] for folder in photo_folders)
        if not is_above_photos and given.name.lower() not in ROLE_FOLDERS:
            label_folders.discard(given)
        return photo_folders | label_folders

    @cached_property
    def _photos(self) -> dict[str, Sequence[str]]:
        """The photos of each split that can be listed. A machine that only tests need not have the training photos."""
        photos = {}
        for name in self._reader.splits:
            with suppress(UserError):
                photos[name] = self._reader.photos(name)
        return photos

    @cached_property
    def _other_files(self) -> list[str]:
        return list(self._reader.other_files())

    @cached_property
    def _overlap(self) -> Overlap:
        if self._as_stated:
            return Overlap()
        return overlap_of(self._photos.get("train", ()), self._photos.get("val", ()))

    def _raw_split(self, name: str) -> Split:
        if name not in self._raw_splits:
            split = self._reader.read(name)
            if not self._raw_splits:
                self._note_unused_files()
            self._raw_splits[name] = self._with_new_notes(split)
        return self._raw_splits[name]

    def _with_new_notes(self, split: Split) -> Split:
        """``split`` with the notes that have been made since the last call, which are about its photos."""
        new_notes = self.findings.counts - self._reported_notes
        self._reported_notes = self.findings.counts.copy()
        return replace(split, notes=split.notes + new_notes)

    def _note_unused_files(self) -> None:
        """Note the files in the dataset's folders that could be photos or labels, and that are not read."""
        folders = self.file_folders
        if not folders or self._reader.reads_one_photo:
            return
        own = self.path if self.path.is_dir() else dataset_folder_of(self.path)
        if all(folder.is_relative_to(own) for folder in folders):
            shared = Path(os.path.commonpath(list(folders)))
            # Beside `train` may lie a `valid` that the dataset's description forgets.
            if shared != own and split_named(shared.name):
                shared = shared.parent
            folders = {shared}
        tops = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
        photos = [photo for listed in self._photos.values() for photo in listed]
        for kind, file in unused_files(tops, photos, self._other_files):
            self.findings.note(kind, partial(str, file))

    @cached_property
    def _empty_unnamed_classes(self) -> set[str]:
        """The classes that have neither a name nor a box. Those with boxes are named after their ids."""
        spare = set(self._reader.unnamed) - set(self._reader.mask_legend.names)
        for split_name in self._reader.splits:
            if spare:
                with suppress(UserError):
                    split = self._raw_split(split_name)
                    counts = split.boxes_per_class(with_crowds=True)
                    spare -= {name for name, count in zip(split.class_names, counts, strict=True) if count}
        for name, key in self._reader.unnamed.items():
            outcome = "passed over, as it has no box" if name in spare else f"called {name}"
            self.findings.note(f"class with a blank name, category {key}, {outcome}", partial(str, self.path))
        return spare

    def _held_out_splits(self) -> dict[str, Split]:
        from supermarket.formats.splits.holdout import (  # scipy is slow to import
            SEED,
            VAL_SHARE,
            has_fixed_view,
            hold_out,
        )

        pool = self._stated_split("train")
        cause = "the data states no val split"
        if "val" in self._reader.splits:
            cause = "the data names the same photos for train and val"
            if self._overlap.val_only:
                stated = self._stated_split("val").renumbered(pool.class_names)
                added = [record for record in stated.records if str(record.image) in self._overlap.val_only]
                pool = replace(pool, records=[*pool.records, *added])
            self.findings.note(f"val split set aside, as {cause}", partial(str, self.path))
        train, val = hold_out(pool.records)
        note = f"photos held out by name (about {VAL_SHARE:.0%}, seed {SEED}), as {cause}"
        if has_fixed_view(pool.records):
            note += " (many photos look alike, as from a fixed camera, so the scores hold only for that view)"
        return {
            "train": self._with_new_notes(replace(pool, records=train)),
            "val": replace(pool, name="val", records=val, notes=Counter({note: len(val)})),
        }


def _parents_of(files: Iterable[str]) -> set[Path]:
    # Split as text, which is several times as fast as making a Path of each file.
    folders = {file.rpartition(os.sep)[0] or os.sep for file in files}
    return {Path(folder) for folder in folders}


def read_split(
    data: Dataset | str | PathLike[str],
    split: str,
    class_names: Sequence[str] | None = None,
    leave_out: Collection[str] = (),
) -> Split:
    """Read one split of a dataset, or of the dataset at a path, for training or scoring a detector.

    The labels index ``class_names``, by default the dataset's. Boxes of a class that is not among them are dropped if
    ``leave_out`` names it. Raises ``UserError`` for a box of any other class, and for a split without photos or without
    boxes.
    """
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    photos = dataset.split(split)
    if not photos.records:
        message = f"{photos.source}: the {split} split has no photos."
        if dataset.holds_out:
            message += " It takes two different labelled photos to hold one out."
        raise UserError(message)
    photos = photos.renumbered(class_names or dataset.class_names, leave_out)
    if not photos.box_count:
        raise UserError(no_boxes_message(photos, dataset))
    return photos


def no_boxes_message(photos: Split, dataset: Dataset) -> str:
    """The error message for a split of ``dataset`` that has no box, with the likely cause."""
    hint = ""
    if any(record.mask for record in photos.records):
        hint = " They have masks, which do not tell one product from the next; a detector needs boxes."
        hint += " Train a segmentor, such as configs/unet_supermarket.py."
    elif dataset.format == "YOLO":
        hint = " Label files sit where the last 'images' in a photo's path becomes 'labels'."
    return f"{photos.source}: none of the {len(photos.records)} {photos.name} photos has a box.{hint}"
