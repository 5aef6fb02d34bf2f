"""Datasets described by a YOLO ``data.yaml``. Photos have label files, masks or both."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.headers import headers_of
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.limits import read_limited
from supermarket.formats.paths import SPELLINGS, SPLITS, absolute, split_in, walk, written_path
from supermarket.formats.readers.base import Reader, unsplit_note
from supermarket.formats.readers.common.photo_labels import PhotoLabels, make_record
from supermarket.formats.readers.common.text_files import ends_of, numbered_lines
from supermarket.formats.readers.common.yolo_labels import read_yolo_file
from supermarket.formats.records import Split

# The ways in which a YAML file leaves a value empty.
_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [], None)


class YoloReader(Reader):
    """Reads the dataset that the ``data.yaml`` at ``path`` describes, as yolov5 and ultralytics have it."""

    format = "YOLO"

    @staticmethod
    def files_in(path: Path) -> list[Path]:
        """The file ``path`` if it is YAML, or the YAML files in the folder ``path`` that describe a dataset."""
        files = [path] if path.is_file() else sorted(path.glob("[!.]*"))
        files = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
        usual = [file for file in files if file == path or file.stem in ("data", "dataset")]
        return usual or [file for file in files if "names" in ends_of(file)]

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        self._fields = _read_fields(path)
        self._names = self._read_box_classes()
        self.mask_legend = self._read_mask_legend()

        # An entry is a folder, a list file or a photo, as the YAML file writes it.
        self._entries = {split: entries for split in SPLITS if (entries := self._read_entries(split))}
        # Roboflow lists a test split also where the export has none.
        if not any(self._find(entry) for entry in self._entries.get("test", ())):
            self._entries.pop("test", None)
        self._unsplit: dict[str, str] = {}
        self._add_other_subsets()
        if not self._entries:
            raise UserError(f"{path} names no photos. Add a line such as 'train: images/train'.")
        self.splits = tuple(split for split in SPLITS if split in self._entries)

        self._keypoint_values = self._read_keypoint_values()
        self._label_files = _CompanionFiles("labels", ".txt")
        self._masks = _CompanionFiles("masks", ".png")
        self._photos: dict[str, list[str]] = {}
        self._missing_messages: dict[str, list[str]] = {}
        self._list_files: set[str] = set()

    @property
    @override
    def class_names(self) -> tuple[str, ...]:
        return self._names

    @override
    def photos(self, split: str) -> list[str]:
        if split not in self._photos:
            entries = self._entries[split]
            self._photos[split] = list(dict.fromkeys(photo for entry in entries for photo in self._photos_of(entry)))
        return self._photos[split]

    @override
    def other_files(self) -> list[str]:
        photos = []
        for split in self.splits:
            with suppress(UserError):
                photos += self.photos(split)
        files = [*map(self._label_file_of, photos), *map(self._mask_of, photos), *self._list_files]
        return list(filter(None, files))

    def places(self) -> list[Path]:
        """The folders and list files that the splits name, as far as they exist."""
        entries = [entry for entries in self._entries.values() for entry in entries]
        return [place for entry in entries if (place := self._find(entry))]

    @override
    def read(self, split: str) -> Split:
        photos = self.photos(split)
        for entry in self._entries[split]:
            for message in self._missing_messages[entry]:
                self.findings.error(message)
        if split == "train":
            for subset, entry in self._unsplit.items():
                for photo in self._photos_of(entry):
                    self.findings.note(unsplit_note(subset), partial(str, photo))
        images = [Path(photo) for photo in photos]
        ids = {name: index for index, name in enumerate(self._names)}
        records = []
        for index, header in headers_of(images, split, self.findings):
            with self.findings.carrying_on():
                labels = self._labels_of(photos[index])
                mask_file = self._mask_of(photos[index])
                mask = Path(mask_file) if mask_file else None
                records.append(make_record(images[index], header, labels, ids, self.findings, mask))
        return Split(split, self.path, self._names, records)

    def _labels_of(self, photo: str) -> PhotoLabels:
        file = self._label_file_of(photo)
        if file is None:
            return PhotoLabels()
        return read_yolo_file(file, self._names, self.findings, self._keypoint_values)

    def _label_file_of(self, photo: str) -> str | None:
        return self._label_files.of(photo) if self._names else None

    def _mask_of(self, photo: str) -> str | None:
        return self._masks.of(photo) if self.mask_legend.names else None

    def _read_box_classes(self) -> tuple[str, ...]:
        has_only_masks = "mask_names" in self._fields and "names" not in self._fields
        names = () if has_only_masks else self._read_names("names")
        if "nc" in self._fields and self._fields["nc"] != str(len(names)):
            raise UserError(f"{self.path}: nc is {self._fields['nc']} but 'names' lists {len(names)} classes.")
        return names

    def _read_mask_legend(self) -> MaskLegend:
        if self._fields.get("ignore_value", "255") != "255":
            raise UserError(f"{self.path}: ignore_value can only be 255.")
        if "mask_names" not in self._fields:
            return MaskLegend()
        # Without the key, what 255 means is left open, and the masks decide.
        white_is_ignored = True if "ignore_value" in self._fields else None
        return MaskLegend(self._read_names("mask_names"), white_is_ignored)

    def _read_keypoint_values(self) -> int:
        """How many numbers follow each box in a pose dataset."""
        shape = self._fields.get("kpt_shape", ["0", "0"])
        if not isinstance(shape, list) or len(shape) != 2 or not all(str(size).isdecimal() for size in shape):
            raise UserError(f"{self.path}: kpt_shape must be two whole numbers, such as [17, 3].")
        return int(shape[0]) * int(shape[1])

    def _add_other_subsets(self) -> None:
        """Add the subsets that CVAT writes as ``SUBSET: SUBSET.txt``, whose names its users choose.

        Those that are not named after a split go to train, and into ``_unsplit`` so that this is noted.
        """
        for key, entry in self._fields.items():
            is_split = any(key in spellings for spellings in SPELLINGS.values())
            if not is_split and str(entry).lower() == f"{key}.txt" and (self.path.parent / entry).is_file():
                self._entries.setdefault(split_in(key) or "train", []).append(entry)
                if not split_in(key):
                    self._unsplit[key] = entry
        # Where no subset is a split, there is nothing to note.
        if self._entries.keys() == {"train"} and len(self._entries["train"]) == len(self._unsplit):
            self._unsplit.clear()

    def _read_names(self, key: str) -> tuple[str, ...]:
        names = self._fields.get(key)
        if isinstance(names, dict):
            ids = [str(index) for index in range(len(names))]
            if set(names) != set(ids):
                raise UserError(f"{self.path}: the keys of '{key}' must be 0 to {len(names) - 1}, each once.")
            names = [names[index] for index in ids]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise UserError(f"{self.path} needs '{key}', a list of class names such as [milk, tea].")
        return self._named(names, f"{self.path}: '{key}'")

    def _read_entries(self, split: str) -> list[str]:
        entries: object = next((self._fields[key] for key in SPELLINGS[split] if key in self._fields), [])
        entries = [entries] if isinstance(entries, str) else entries
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise UserError(f"{self.path}: '{split}' must be a folder, a list file or a list of those.")
        return entries

    def _roots(self) -> list[Path]:
        """Where relative entries start: at ``path``, or beside this file if the data has moved away from there."""
        stated = self._fields.get("path", "")
        if not isinstance(stated, str):
            raise UserError(f"{self.path}: 'path' must be one folder.")
        return [absolute(self.path.parent / written_path(stated)), self.path.parent]

    def _candidates(self, entry: str) -> list[Path]:
        """The paths that an entry may stand for, the likeliest first."""
        written = written_path(entry)
        forms = [written]
        if written.parts[:1] == ("..",):
            # Roboflow writes ../train/images for a folder that lies beside data.yaml.
            beside = Path(*written.parts[1:])
            forms = [beside, written] if "roboflow" in self._fields else [written, beside]
        # The file may say `val` for a folder named `valid`.
        respelled = []
        for form in forms:
            for spelling in SPELLINGS["val"]:
                parts = [spelling if part in SPELLINGS["val"] else part for part in form.parts]
                respelled.append(Path(*parts))
        return [absolute(root / form) for root in self._roots() for form in forms + respelled]

    def _find(self, entry: str) -> Path | None:
        return next((candidate for candidate in self._candidates(entry) if candidate.exists()), None)

    def _photos_of(self, entry: str) -> list[str]:
        location = self._find(entry)
        if location is None:
            raise UserError(f"{self.path} names {entry!r}, but {self._candidates(entry)[0]} does not exist.")
        self._missing_messages[entry] = []
        if location.is_dir():
            folders = ((str(folder), names) for folder, names in walk(location))
            return [f"{folder}{os.sep}{name}" for folder, names in folders for name in names if is_image_name(name)]
        if location.suffix.lower() == ".txt":
            return self._photos_in_list(location, entry)
        return [str(location)]

    def _photos_in_list(self, list_file: Path, entry: str) -> list[str]:
        self._list_files.add(str(list_file))
        roots = list(dict.fromkeys(str(root) for root in [list_file.parent, *self._roots()]))
        photos = []
        for number, line in numbered_lines(list_file):
            candidates = (os.path.abspath(os.path.join(root, end)) for end in _ends_of_path(line) for root in roots)
            if photo := next(filter(os.path.isfile, candidates), None):
                photos.append(photo)
            else:
                self._missing_messages[entry].append(f"{list_file}, line {number}: {line.strip()} does not exist.")
        return photos


def _read_fields(path: Path) -> dict[str, Any]:
    """The values of a ``data.yaml`` that are not empty, by their keys in lower case."""
    try:
        # BaseLoader keeps every value as text, so products named `007` or `no` keep their names.
        fields = yaml.load(read_limited(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise UserError(f"{path} is not a YOLO data file: it needs the keys train, val and names.")
    return {key.lower(): value for key, value in fields.items() if value not in _NOTHING}


def _ends_of_path(line: str) -> Iterator[str]:
    """A listed path, and then ever shorter ends of it: CVAT puts ``data/`` before it, and datasets get moved."""
    written = os.path.expanduser(line.strip().replace("\\", "/"))
    yield written
    parts = written.split("/")
    # The photo's own folder stays, or a namesake in another could be taken for it.
    for start in range(1, len(parts) - 1):
        yield "/".join(parts[start:])


class _CompanionFiles:
    """Finds a photo's label file or mask: where the last ``images`` in its path becomes ``role``, or beside it."""

    def __init__(self, role: str, suffix: str) -> None:
        self.role = role
        self.suffix = suffix
        self._by_folder: dict[str, dict[str, str]] = {}

    def of(self, photo: str) -> str | None:
        folder, _, name = photo.rpartition(os.sep)
        if folder not in self._by_folder:
            self._by_folder[folder] = self._list(Path(folder or os.sep))
        return self._by_folder[folder].get(name.rpartition(".")[0])

    def _list(self, folder: Path) -> dict[str, str]:
        """The files for the photos of a folder, by stem. Of two with one stem, that of the later place counts."""
        # A PNG beside a photo is another photo, not its mask.
        places = [folder] if self.suffix == ".txt" else []
        positions = [index for index, part in enumerate(folder.parts) if part.lower() == "images"]
        if positions:
            above = folder.parts[: positions[-1]]
            below = folder.parts[positions[-1] + 1 :]
            places += [Path(*above, role, *below) for role in (self.role.title(), self.role)]
        files = {}
        for place in [str(place) for place in places if place.is_dir()]:
            for name in sorted(os.listdir(place)):
                if name.lower().endswith(self.suffix) and not name.startswith("."):
                    files[name[: -len(self.suffix)]] = os.path.join(place, name)
        return files
