"""What the formats share in which one file lists many photos with their labels."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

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
    """The photos of one file, or of one subset in it, by the names that the file gives them.

    ``sheets`` gives each photo's labels, or ``None`` for one that is not labelled yet. It is called only for a split
    that is read.
    """

    file: Path
    class_names: Sequence[str]
    photo_names: Sequence[str]
    sheets: Callable[[], Sequence[PhotoLabels | None]]
    subset: str = ""

    @property
    def split(self) -> str | None:
        return split_in(self.subset) if self.subset else split_of_file(self.file)

    @cached_property
    def photos(self) -> list[str]:
        return find_photos(self.photo_names, self.file, self.split or "train", self.subset)


def split_of_file(file: Path) -> str | None:
    """The split that a file's name, or else its folder's, speaks of."""
    return split_in(file.stem) or split_named(file.parent.name)


def drawn_names(sheets: Iterable[PhotoLabels | None]) -> list[str]:
    """The classes that are used, for a format that has no list of them."""
    return sorted({shape.name for sheet in sheets if sheet for shape in sheet.shapes})


class ListingReader(Reader):
    """``path`` is the dataset's folder, or one split's file; the others are then found by their names.

    A format gives its ``suffix``, ``recognises`` and ``parse``.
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
        """A listing for each subset of a file."""

    @classmethod
    def files_in(cls, path: Path) -> list[Path]:
        """The file ``path`` if it is in this format, or such files in the folder ``path`` or one folder down."""
        files = [
            parent / name for parent, names in walk(path, 1) for name in names if name.lower().endswith(cls.suffix)
        ]
        if path.is_file() and path.suffix.lower() == cls.suffix:
            files = [path]
        # They may lie among thousands of labelme or labelImg files.
        files.sort(key=lambda file: (not split_in(file.stem), not any(word in file.name for word in ("coco", "annot"))))
        return [file for file in files[:_MAX_SNIFFED_FILES] if cls.recognises(file, ends_of(file))]

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        files = self.files_in(path)
        # Siblings count by name alone, so that a damaged val.json is an error and not a missing split.
        files = list(dict.fromkeys([*files, *(sibling for file in files for sibling in _siblings(file))]))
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
    def class_names(self) -> tuple[str, ...]:
        first = self._listings_of(self.splits[0])
        if self.lists_classes:
            return _class_names_of(first)
        return tuple(sorted(_class_names_of(self._all_listings())))

    def photos(self, split: str) -> list[str]:
        return [photo for listing in self._listings_of(split) for photo in listing.photos]

    def other_files(self) -> list[str]:
        return [str(listing.file) for listing in self._all_listings()]

    def read(self, split: str) -> Split:
        listings = self._listings_of(split)
        _require_different_photos(listings, split)
        labelled: list[tuple[Path, PhotoLabels]] = []
        for listing in listings:
            is_unsplit = not listing.split and any(other.split for other in self._all_listings())
            for sheet, photo in zip(listing.sheets(), listing.photos, strict=True):
                if sheet is None:
                    self.findings.note(NOT_LABELLED, partial(str, photo))
                    continue
                labelled.append((Path(photo), sheet))
                if is_unsplit:
                    subset = listing.subset or listing.file.stem.partition("_")[2]
                    self.findings.note(unsplit_note(subset), partial(str, photo))
        names = _class_names_of(listings)
        ids, records = {name: index for index, name in enumerate(names)}, []
        for index, header in headers_of([photo for photo, _ in labelled], split, self.findings):
            with self.findings.carrying_on():
                image, sheet = labelled[index]
                labelled[index] = (image, PhotoLabels())  # Frees a million shapes as their records are made.
                records.append(make_record(image, header, sheet, ids, self.findings))
        return Split(split, listings[0].file, names, records)

    def _listings_of(self, split: str) -> list[Listing]:
        if split in self._errors:
            raise self._errors[split]
        return self._listings[split]

    def _all_listings(self) -> list[Listing]:
        return [listing for split in SPLITS for listing in self._listings[split]]

    def _has_only_new_photos(self, listing: Listing) -> bool:
        """False for the file from which someone made the splits."""
        with suppress(UserError):
            return _identities(listing).isdisjoint(set().union(*map(_identities, self._all_listings())))
        return False


def _class_names_of(listings: Iterable[Listing]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for listing in listings for name in listing.class_names))


def _identities(listing: Listing) -> set[tuple[str, int]]:
    """A photo's name and size, which its copy in another folder has too."""
    return {(os.path.basename(photo), os.path.getsize(photo)) for photo in listing.photos if os.path.isfile(photo)}


def _require_different_photos(listings: Sequence[Listing], split: str) -> None:
    """Files in one folder may each hold a part of a split. Others are two versions of it, or two datasets."""
    if len({listing.file for listing in listings}) < 2:
        return
    first, file_of = listings[0].file, dict[tuple[str, int], Path]()
    for listing in listings:
        rivals = {file_of.setdefault(identity, listing.file) for identity in _identities(listing)} - {listing.file}
        if rivals or listing.file.parent != first.parent:
            rival = min(rivals, default=first)
            raise UserError(f"Both {rival} and {listing.file} could be the {split} split. Name one of them instead.")


def _siblings(path: Path) -> list[Path]:
    """The files whose path differs from ``path`` only in naming another split."""
    folders = [path.parent]
    if split_named(path.parent.name):
        folders = [folder for folder in sorted(path.parent.parent.iterdir()) if split_named(folder.name)]
    own, pattern = split_of_file(path), SPLIT_WORD.sub("*", path.name)
    if not own:
        return []
    files = (file for folder in folders for file in sorted(folder.glob(f"*{path.suffix}")))
    return [file for file in files if SPLIT_WORD.sub("*", file.name) == pattern and split_of_file(file) != own]


def _other_subsets(split_files: Sequence[Path]) -> list[Path]:
    """CVAT writes ``instances_SUBSET.json`` for each subset, and its users choose the names."""
    folders = {file.parent for file in split_files if file.name.startswith("instances_")}
    return sorted(file for folder in folders for file in folder.glob("instances_*.json") if not split_of_file(file))
