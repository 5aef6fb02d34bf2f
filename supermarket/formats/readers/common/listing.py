"""The base of the formats in which one file lists many photos with their labels, such as COCO."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.headers import headers_of
from supermarket.formats.paths import SPLIT_WORD, SPLITS, split_in, split_named, walk
from supermarket.formats.readers.base import Reader, unsplit_note
from supermarket.formats.readers.common.photo_labels import PhotoLabels, make_record
from supermarket.formats.readers.common.photo_search import find_photos
from supermarket.formats.readers.common.text_files import ends_of
from supermarket.formats.records import Split

NOT_LABELLED = "photos left out, as they are not labelled yet"
_MAX_SNIFFED_FILES = 50


@dataclass(eq=False)
class Listing:
    """The photos of one ``file``, or of one ``subset`` in it, by the ``photo_names`` that the file gives them.

    ``read_labels`` returns each photo's labels, or ``None`` for one that is not labelled yet. It is called only for a
    split that is read.
    """

    file: Path
    class_names: Sequence[str]
    photo_names: Sequence[str]
    read_labels: Callable[[], Sequence[PhotoLabels | None]]
    subset: str = ""

    @property
    def split(self) -> str | None:
        """The split that the subset's name or, without a subset, the file's name stands for, or ``None``."""
        return split_in(self.subset) if self.subset else split_of_file(self.file)

    @cached_property
    def photos(self) -> list[str]:
        """The path of the file for each of ``photo_names``."""
        return find_photos(self.photo_names, self.file, self.split or "train", self.subset)


def split_of_file(file: Path) -> str | None:
    """The split that a file's name, or else its folder's, stands for, or ``None``."""
    return split_in(file.stem) or split_named(file.parent.name)


def drawn_names(all_labels: Iterable[PhotoLabels | None]) -> list[str]:
    """The sorted names of the classes that these photos' shapes use, for a format that has no list of classes."""
    return sorted({shape.name for labels in all_labels if labels for shape in labels.shapes})


class ListingReader(Reader):
    """Reads a format in which one file lists many photos. A subclass gives ``suffix``, ``recognises`` and ``parse``.

    ``path`` is the dataset's folder, or one split's file; the others are then found by their names.
    """

    suffix: str
    # Without a list of classes in its files, a dataset has those that any split uses.
    lists_classes = False

    @classmethod
    @abstractmethod
    def recognises(cls, file: Path, ends: str) -> bool:
        """Whether a file is in this format, given the text at its two ends."""

    @abstractmethod
    def parse(self, file: Path) -> list[Listing]:
        """Read a file into a listing for each of its subsets. Raises ``UserError`` if it is not in this format."""

    @classmethod
    def files_in(cls, path: Path) -> list[Path]:
        """The file ``path`` if it is in this format, or such files in the folder ``path`` or one folder down."""
        if path.is_file() and path.suffix.lower() == cls.suffix:
            files = [path]
        else:
            files = []
            for folder, names in walk(path, max_depth=1):
                files += [folder / name for name in names if name.lower().endswith(cls.suffix)]
        # They may lie among thousands of labelme or labelImg files, so only the likeliest are opened.
        files.sort(key=_likeliest_first)
        return [file for file in files[:_MAX_SNIFFED_FILES] if cls.recognises(file, ends_of(file))]

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        files = self.files_in(path)
        # Siblings count by name alone, so that a damaged val.json is an error and not a missing split.
        siblings = [sibling for file in files for sibling in _siblings(file)]
        files = list(dict.fromkeys([*files, *siblings]))
        named = [file for file in files if split_of_file(file)]
        self._listings: dict[str, list[Listing]] = defaultdict(list)
        self._errors: dict[str, UserError] = {}
        for file in named or files:
            try:
                for listing in self.parse(file):
                    self._listings[listing.split or "train"].append(listing)
            except UserError as error:
                # A faulty test file must not stop a training.
                self._errors[split_of_file(file) or "train"] = error
        for file in _other_subsets(named):
            self._listings["train"] += filter(self._has_only_new_photos, self.parse(file))
        self.splits = tuple(split for split in SPLITS if self._listings[split] or split in self._errors)
        if not self.splits:
            raise UserError(f"{files[0]} lists no photos.")

    @cached_property
    @override
    def class_names(self) -> tuple[str, ...]:
        first = self._listings_of(self.splits[0])
        if self.lists_classes:
            return _class_names_of(first)
        return tuple(sorted(_class_names_of(self._all_listings())))

    @override
    def photos(self, split: str) -> list[str]:
        return [photo for listing in self._listings_of(split) for photo in listing.photos]

    @override
    def other_files(self) -> list[str]:
        return [str(listing.file) for listing in self._all_listings()]

    @override
    def read(self, split: str) -> Split:
        listings = self._listings_of(split)
        _require_different_photos(listings, split)
        photos, all_labels = self._labelled_photos(listings)
        names = _class_names_of(listings)
        ids = {name: index for index, name in enumerate(names)}
        records = []
        for index, header in headers_of(photos, split, self.findings):
            labels = all_labels[index]
            all_labels[index] = PhotoLabels()  # Frees a million shapes as their records are made.
            with self.findings.carrying_on():
                records.append(make_record(photos[index], header, labels, ids, self.findings))
        return Split(split, listings[0].file, names, records)

    def _labelled_photos(self, listings: Sequence[Listing]) -> tuple[list[Path], list[PhotoLabels]]:
        """The photos of ``listings`` that are labelled, and the labels of each. The others are noted."""
        has_splits = any(listing.split for listing in self._all_listings())
        photos = []
        all_labels = []
        for listing in listings:
            is_unsplit = has_splits and not listing.split
            for labels, photo in zip(listing.read_labels(), listing.photos, strict=True):
                if labels is None:
                    self.findings.note(NOT_LABELLED, partial(str, photo))
                    continue
                photos.append(Path(photo))
                all_labels.append(labels)
                if is_unsplit:
                    subset = listing.subset or listing.file.stem.partition("_")[2]
                    self.findings.note(unsplit_note(subset), partial(str, photo))
        return photos, all_labels

    def _listings_of(self, split: str) -> list[Listing]:
        if split in self._errors:
            raise self._errors[split]
        return self._listings[split]

    def _all_listings(self) -> list[Listing]:
        return [listing for split in SPLITS for listing in self._listings[split]]

    def _has_only_new_photos(self, listing: Listing) -> bool:
        """Whether no split has any of a listing's photos, as one has if the splits were made from its file."""
        try:
            known = set()
            for other in self._all_listings():
                known |= _identities(other)
            return known.isdisjoint(_identities(listing))
        except UserError:
            return False


def _likeliest_first(file: Path) -> tuple[bool, bool]:
    """Sorts first the files that are named after a split, and then those named as exports usually are."""
    is_named_as_export = "coco" in file.name or "annot" in file.name
    return not split_in(file.stem), not is_named_as_export


def _class_names_of(listings: Iterable[Listing]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for listing in listings for name in listing.class_names))


def _identities(listing: Listing) -> set[tuple[str, int]]:
    """The file name and size of each photo, which its copy in another folder has too."""
    return {(os.path.basename(photo), os.path.getsize(photo)) for photo in listing.photos if os.path.isfile(photo)}


def _require_different_photos(listings: Sequence[Listing], split: str) -> None:
    """Raise ``UserError`` if two files are versions of one split, or belong to different datasets.

    Files in one folder may each hold a part of a split, as long as they share no photo.
    """
    if len({listing.file for listing in listings}) < 2:
        return
    first = listings[0].file
    file_of: dict[tuple[str, int], Path] = {}
    for listing in listings:
        rivals = set()
        for identity in _identities(listing):
            earlier_file = file_of.setdefault(identity, listing.file)
            if earlier_file != listing.file:
                rivals.add(earlier_file)
        if rivals or listing.file.parent != first.parent:
            rival = min(rivals, default=first)
            raise UserError(f"Both {rival} and {listing.file} could be the {split} split. Name one of them instead.")


def _siblings(path: Path) -> list[Path]:
    """The files whose path differs from ``path`` only in naming another split."""
    folders = [path.parent]
    if split_named(path.parent.name):
        folders = [folder for folder in sorted(path.parent.parent.iterdir()) if split_named(folder.name)]
    own_split = split_of_file(path)
    if not own_split:
        return []
    pattern = SPLIT_WORD.sub("*", path.name)
    files = (file for folder in folders for file in sorted(folder.glob(f"*{path.suffix}")))
    return [file for file in files if SPLIT_WORD.sub("*", file.name) == pattern and split_of_file(file) != own_split]


def _other_subsets(split_files: Sequence[Path]) -> list[Path]:
    """The files beside ``split_files`` of subsets that are not named after a split.

    CVAT writes ``instances_SUBSET.json`` for each subset, and its users choose the names.
    """
    folders = {file.parent for file in split_files if file.name.startswith("instances_")}
    return sorted(file for folder in folders for file in folder.glob("instances_*.json") if not split_of_file(file))
