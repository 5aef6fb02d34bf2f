"""Datasets described by a YOLO ``data.yaml``. Photos have label files, masks or both."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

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
from supermarket.formats.readers.common.yolo_labels import read_yolo_sheet
from supermarket.formats.records import Split

_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [], None)


class YoloReader(Reader):
    """``path`` is the ``data.yaml``."""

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
        try:
            # BaseLoader keeps every value as text, so products named `007` or `no` keep their names.
            fields = yaml.load(read_limited(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise UserError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
        if not isinstance(fields, dict):
            raise UserError(f"{path} is not a YOLO data file: it needs the keys train, val and names.")
        self._fields = {key.lower(): value for key, value in fields.items() if value not in _NOTHING}
        has_masks = "mask_names" in self._fields
        self._names = self._read_names("names") if "names" in self._fields or not has_masks else ()
        if self._fields.get("nc", str(len(self._names))) != str(len(self._names)):
            raise UserError(f"{path}: nc is {self._fields['nc']} but 'names' lists {len(self._names)} classes.")
        if self._fields.get("ignore_value", "255") != "255":
            raise UserError(f"{path}: ignore_value can only be 255.")
        if has_masks:
            self.mask_legend = MaskLegend(self._read_names("mask_names"), "ignore_value" in self._fields or None)
        self._entries = {split: entries for split in SPLITS if (entries := self._read_entries(split))}
        # Roboflow lists a test split also where the export has none.
        if not any(
            candidate.exists() for entry in self._entries.get("test", ()) for candidate in self._candidates(entry)
        ):
            self._entries.pop("test", None)
        self._unsplit: dict[str, str] = {}
        self._add_other_subsets()
        if not self._entries:
            raise UserError(f"{path} names no photos. Add a line such as 'train: images/train'.")
        self.splits = tuple(split for split in SPLITS if split in self._entries)
        self._keypoint_values = self._read_keypoint_values()
        self._label_files, self._masks = _Companions("labels", ".txt"), _Companions("masks", ".png")
        self._photos: dict[str, list[str]] = {}
        self._missing: dict[str, list[str]] = {}
        self._list_files: set[str] = set()

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._names

    def photos(self, split: str) -> list[str]:
        if split not in self._photos:
            entries = self._entries[split]
            self._photos[split] = list(dict.fromkeys(photo for entry in entries for photo in self._photos_of(entry)))
        return self._photos[split]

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
        return [place for entry in entries if (place := next(filter(Path.exists, self._candidates(entry)), None))]

    def read(self, split: str) -> Split:
        photos = self.photos(split)
        for message in (message for entry in self._entries[split] for message in self._missing[entry]):
            self.findings.error(message)
        if split == "train":
            for subset, entry in self._unsplit.items():
                for photo in self._photos_of(entry):
                    self.findings.note(unsplit_note(subset), partial(str, photo))
        images, ids, records = list(map(Path, photos)), {name: index for index, name in enumerate(self._names)}, []
        for index, header in headers_of(images, split, self.findings):
            with self.findings.carrying_on():
                file, mask = self._label_file_of(photos[index]), self._mask_of(photos[index])
                sheet = (
                    read_yolo_sheet(file, self._names, self.findings, self._keypoint_values) if file else PhotoLabels()
                )
                records.append(
                    make_record(images[index], header, sheet, ids, self.findings, Path(mask) if mask else None)
                )
        return Split(split, self.path, self._names, records)

    def _label_file_of(self, photo: str) -> str | None:
        return self._label_files.of(photo) if self._names else None

    def _mask_of(self, photo: str) -> str | None:
        return self._masks.of(photo) if self.mask_legend.names else None

    def _read_keypoint_values(self) -> int:
        """How many numbers follow each box in a pose dataset."""
        shape = self._fields.get("kpt_shape", ["0", "0"])
        if not isinstance(shape, list) or len(shape) != 2 or not all(str(size).isdecimal() for size in shape):
            raise UserError(f"{self.path}: kpt_shape must be two whole numbers, such as [17, 3].")
        return int(shape[0]) * int(shape[1])

    def _add_other_subsets(self) -> None:
        """CVAT writes ``SUBSET: SUBSET.txt`` for each subset, and its users choose the names."""
        for key, entry in self._fields.items():
            is_split = any(key in spellings for spellings in SPELLINGS.values())
            if not is_split and str(entry).lower() == f"{key}.txt" and (self.path.parent / entry).is_file():
                self._entries.setdefault(split_in(key) or "train", []).append(entry)
                if not split_in(key):
                    self._unsplit[key] = entry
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
        written = written_path(entry)
        forms = [written]
        if written.parts[:1] == ("..",):
            # Roboflow writes ../train/images for a folder that lies beside data.yaml.
            forms.insert(0 if "roboflow" in self._fields else 1, Path(*written.parts[1:]))
        forms += [
            Path(*(spelling if part in SPELLINGS["val"] else part for part in form.parts))
            for form in forms
            for spelling in SPELLINGS["val"]
        ]
        return [absolute(root / form) for root in self._roots() for form in forms]

    def _locate(self, entry: str) -> Path:
        candidates = self._candidates(entry)
        found = next((candidate for candidate in candidates if candidate.exists()), None)
        if found is None:
            raise UserError(f"{self.path} names {entry!r}, but {candidates[0]} does not exist.")
        return found

    def _photos_of(self, entry: str) -> list[str]:
        location, self._missing[entry] = self._locate(entry), []
        if location.is_dir():
            folders = ((str(folder), names) for folder, names in walk(location))
            return [f"{folder}{os.sep}{name}" for folder, names in folders for name in names if is_image_name(name)]
        if location.suffix.lower() != ".txt":
            return [str(location)]
        self._list_files.add(str(location))
        roots, photos = list(dict.fromkeys(map(str, [location.parent, *self._roots()]))), []
        for number, line in numbered_lines(location):
            candidates = (os.path.abspath(os.path.join(root, end)) for end in _ends_of_path(line) for root in roots)
            if photo := next(filter(os.path.isfile, candidates), None):
                photos.append(photo)
            else:
                self._missing[entry].append(f"{location}, line {number}: {line.strip()} does not exist.")
        return photos


def _ends_of_path(line: str) -> Iterator[str]:
    """A listed path, and then ever shorter ends of it: CVAT puts ``data/`` before it, and datasets get moved."""
    written = os.path.expanduser(line.strip().replace("\\", "/"))
    yield written
    parts = written.split("/")
    # The photo's own folder stays, or a namesake in another could be taken for it.
    for start in range(1, len(parts) - 1):
        yield "/".join(parts[start:])


class _Companions:
    """Finds a photo's label file or mask: where the last ``images`` in its path becomes ``role``, or beside it."""

    def __init__(self, role: str, suffix: str) -> None:
        self.role, self.suffix = role, suffix
        self._by_folder: dict[str, dict[str, str]] = {}

    def of(self, photo: str) -> str | None:
        folder, _, name = photo.rpartition(os.sep)
        if folder not in self._by_folder:
            self._by_folder[folder] = self._list(Path(folder or os.sep))
        return self._by_folder[folder].get(name.rpartition(".")[0])

    def _list(self, folder: Path) -> dict[str, str]:
        # A PNG beside a photo is another photo, not its mask.
        places = [folder] if self.suffix == ".txt" else []
        positions = [index for index, part in enumerate(folder.parts) if part.lower() == "images"]
        for role in (self.role.title(), self.role) if positions else ():
            places.append(Path(*folder.parts[: positions[-1]], role, *folder.parts[positions[-1] + 1 :]))
        return {
            name[: -len(self.suffix)]: os.path.join(place, name)
            for place in map(str, filter(Path.is_dir, places))
            for name in sorted(os.listdir(place))
            if name.lower().endswith(self.suffix) and not name.startswith(".")
        }
