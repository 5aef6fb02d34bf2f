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
    """No label is kept between two ``Dataset`` objects, so an edit is always seen.

    Train and val share no photo, unless ``as_stated`` keeps them as the files name them.
    """

    @collector_paused()
    def __init__(
        self, location: str | PathLike[str], findings: Findings | None = None, as_stated: bool = False
    ) -> None:
        if not str(location).strip():
            raise UserError("The dataset's path is empty. Give a data.yaml, a COCO JSON file or a labelled folder.")
        self.path, self.findings = absolute(location), findings or Findings()
        self._reader = reader_of(self.path, self.findings)
        self._as_stated = as_stated
        self._stated: dict[str, Split] = {}
        self._read: dict[str, Split] = {}
        self._reported: Counter[str] = Counter()

    @property
    def format(self) -> str:
        return self._reader.format

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(name for name in self._reader.class_names if name not in self._spare_classes)

    @property
    def holds_out(self) -> bool:
        """Whether the validation split is set aside from the training photos, because the files state none apart."""
        if "val" in self._reader.splits:
            return self._overlap.needs_holdout
        return "train" in self._reader.splits

    @property
    def val_overlaps_train(self) -> bool:
        """Whether the files name training photos for validation, which its validation split then lacks."""
        return "val" in self._reader.splits and (self._overlap.needs_holdout or self._overlap.giving_way == "val")

    @property
    def split_names(self) -> tuple[str, ...]:
        stated = self._reader.splits
        return tuple(name for name in SPLITS if name in stated or (name == "val" and "train" in stated))

    @collector_paused()
    def split(self, name: str) -> Split:
        """``train``, ``val``, ``test`` or ``all``. A COCO split numbers its classes as its own file does."""
        if name == ALL:
            records = {record.image: record for record in self.records}
            notes = sum((split.notes for split in self.splits), Counter[str]())
            return Split(ALL, self.path, self.class_names, list(records.values()), notes)
        name = split_named(name) or name
        if name not in self.split_names:
            raise UserError(f"{self.path} has no {name} split, only {' and '.join(self.split_names)}.")
        if name not in self._read:
            if self.holds_out and name != "test":
                self._read.update(self._held_out_splits())
            else:
                self._read[name] = self._with_new_notes(
                    self._overlap.removed_from(self._stated_split(name), self.findings)
                )
        return self._read[name]

    def _stated_split(self, name: str) -> Split:
        """A split as the files state it, also where its photos are named for training too."""
        split = self._as_read(name)
        kept = [class_name for class_name in split.class_names if class_name not in self._spare_classes]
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
        return [record for split in self.splits for record in split.records]

    @cached_property
    def mask_legend(self) -> MaskLegend:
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
        """Of each split that can be listed. A machine that only tests need not have the training photos."""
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

    def _as_read(self, name: str) -> Split:
        if name not in self._stated:
            split = self._reader.read(name)
            if not self._stated:
                self._note_unused_files()
            self._stated[name] = self._with_new_notes(split)
        return self._stated[name]

    def _with_new_notes(self, split: Split) -> Split:
        new_notes, self._reported = self.findings.counts - self._reported, self.findings.counts.copy()
        return replace(split, notes=split.notes + new_notes)

    def _note_unused_files(self) -> None:
        """Looks through the folder that the dataset's files share, unless that is more than the dataset's own."""
        folders = self.file_folders
        if not folders or self._reader.reads_one_photo:
            return
        own = self.path if self.path.is_dir() else dataset_folder_of(self.path)
        if all(folder.is_relative_to(own) for folder in folders):
            shared = Path(os.path.commonpath(list(folders)))
            # Beside `train` may lie a `valid` that the dataset's description forgets.
            folders = {shared.parent if shared != own and split_named(shared.name) else shared}
        tops = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
        photos = [photo for listed in self._photos.values() for photo in listed]
        for kind, file in unused_files(tops, photos, self._other_files):
            self.findings.note(kind, partial(str, file))

    @cached_property
    def _spare_classes(self) -> set[str]:
        """The classes that have neither a name nor a box. Those with boxes are named after their ids."""
        unnamed = {
            name: key for name, key in self._reader.unnamed.items() if name not in self._reader.mask_legend.names
        }
        spare = set(unnamed)
        for split_name in self._reader.splits:
            if spare:
                with suppress(UserError):
                    split = self._as_read(split_name)
                    counts = split.boxes_per_class(with_crowds=True)
                    spare -= {name for name, count in zip(split.class_names, counts, strict=True) if count}
        for name, key in self._reader.unnamed.items():
            outcome = "passed over, as it has no box" if name in spare else f"called {name}"
            self.findings.note(f"class with a blank name, category {key}, {outcome}", partial(str, self.path))
        return spare

    def _held_out_splits(self) -> dict[str, Split]:
        from supermarket.formats.splits.holdout import SEED, VAL_SHARE, has_scene, hold_out  # scipy is slow to import

        pool, cause = self._stated_split("train"), "the data states no val split"
        if "val" in self._reader.splits:
            cause = "the data names the same photos for train and val"
            if self._overlap.val_only:
                stated = self._stated_split("val").renumbered(pool.class_names)
                added = [record for record in stated.records if str(record.image) in self._overlap.val_only]
                pool = replace(pool, records=[*pool.records, *added])
            self.findings.note(f"val split set aside, as {cause}", partial(str, self.path))
        train, val = hold_out(pool.records)
        note = f"photos held out by name (about {VAL_SHARE:.0%}, seed {SEED}), as {cause}"
        if has_scene(pool.records):
            note += " (many photos look alike, as from a fixed camera, so the scores hold only for that view)"
        return {
            "train": self._with_new_notes(replace(pool, records=train)),
            "val": replace(pool, name="val", records=val, notes=Counter({note: len(val)})),
        }


def _parents_of(files: Iterable[str]) -> set[Path]:
    return set(map(Path, {file.rpartition(os.sep)[0] or os.sep for file in files}))


def read_split(
    data: Dataset | str | PathLike[str],
    split: str,
    class_names: Sequence[str] | None = None,
    leave_out: Collection[str] = (),
) -> Split:
    """One split's boxes, their labels indexing ``class_names`` (by default the dataset's), without ``leave_out``."""
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    photos = dataset.split(split)
    if not photos.records:
        cause = " It takes two different labelled photos to hold one out." * dataset.holds_out
        raise UserError(f"{photos.source}: the {split} split has no photos.{cause}")
    photos = photos.renumbered(class_names or dataset.class_names, leave_out)
    if not photos.box_count:
        raise UserError(no_boxes_message(photos, dataset))
    return photos


def no_boxes_message(photos: Split, dataset: Dataset) -> str:
    hint = ""
    if any(record.mask for record in photos.records):
        hint = " They have masks, which do not tell one product from the next; a detector needs boxes."
        hint += " Train a segmentor, such as configs/unet_supermarket.py."
    elif dataset.format == "YOLO":
        hint = " Label files sit where the last 'images' in a photo's path becomes 'labels'."
    return f"{photos.source}: none of the {len(photos.records)} {photos.name} photos has a box.{hint}"
