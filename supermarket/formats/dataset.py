"""A dataset in any format, recognised from its path."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.limits import read_limited
from supermarket.formats.masks import MaskLegend, settle_legend
from supermarket.formats.paths import SPLITS, absolute, split_named
from supermarket.formats.readers.base import Reader
from supermarket.formats.readers.coco import CocoReader, annotation_files, is_coco
from supermarket.formats.readers.folder import FolderReader
from supermarket.formats.readers.yolo import YoloReader
from supermarket.formats.records import Record, Split
from supermarket.memory import collector_paused

ALL = "all"
_YAML_SUFFIXES = (".yaml", ".yml")


class Dataset:
    """Nothing is kept between two ``Dataset`` objects, so an edit is always seen."""

    @collector_paused()
    def __init__(self, location: str | PathLike[str], findings: Findings | None = None) -> None:
        if not str(location).strip():
            raise UserError("The dataset's path is empty. Give a data.yaml, a COCO JSON file or a labelled folder.")
        self.path, self.findings = absolute(location), findings or Findings()
        self._reader = _reader_of(self.path, self.findings)
        self._read: dict[str, Split] = {}
        self._reported: Counter[str] = Counter()

    @property
    def format(self) -> str:
        return self._reader.format

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._reader.class_names

    @property
    def holds_out(self) -> bool:
        """Whether the validation split is set aside from the training photos, because the files state none."""
        return "train" in self._reader.splits and "val" not in self._reader.splits

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(name for name in SPLITS if name in self._reader.splits or (name == "val" and self.holds_out))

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
            held_out = self.holds_out and name != "test"
            split = self._reader.read("train" if held_out else name)
            split = replace(split, notes=self.findings.counts - self._reported)
            self._reported = self.findings.counts.copy()
            self._read.update(_with_holdout(split) if held_out else {name: split})
        return self._read[name]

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


def _with_holdout(split: Split) -> dict[str, Split]:
    from supermarket.formats.holdout import SEED, VAL_SHARE, hold_out  # scipy is slow to import

    train, val = hold_out(split.records)
    note = f"photos held out by name (about {VAL_SHARE:.0%}, seed {SEED}), as the data states no val split"
    return {
        "train": replace(split, records=train),
        "val": replace(split, name="val", records=val, notes=Counter({note: len(val)})),
    }


def _reader_of(path: Path, findings: Findings) -> Reader:
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    if path.is_dir():
        yamls = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _YAML_SUFFIXES)
        yamls = [file for file in yamls if file.stem in ("data", "dataset")] or list(filter(_lists_names, yamls))
        if len(yamls) > 1:
            raise UserError(f"{path} holds both {yamls[0].name} and {yamls[1].name}. Name one of them instead.")
        if yamls:
            return YoloReader(yamls[0], findings)
        return (CocoReader if annotation_files(path) else FolderReader)(path, findings)
    suffix = path.suffix.lower()
    if suffix in _YAML_SUFFIXES:
        return YoloReader(path, findings)
    if suffix == ".json" and is_coco(path):
        return CocoReader(path, findings)
    if suffix in (".json", ".xml"):
        return FolderReader(path, findings)
    raise UserError(f"{path} is not a dataset. Give a data.yaml, a COCO JSON file or a folder of labelled photos.")


def _lists_names(yaml_file: Path) -> bool:
    return b"names" in read_limited(yaml_file)


def read_split(
    location: str | PathLike[str],
    split: str,
    class_names: Sequence[str] | None = None,
    leave_out: Collection[str] = (),
) -> Split:
    """One split's boxes, their labels indexing ``class_names`` (by default the dataset's), without ``leave_out``."""
    dataset = Dataset(location)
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
