"""Datasets described by a YOLO ``data.yaml``. Photos have label files, masks or both."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.headers import headers_of
from supermarket.formats.images import images_under
from supermarket.formats.limits import read_limited
from supermarket.formats.masks import MaskLegend
from supermarket.formats.names import class_list
from supermarket.formats.paths import SPELLINGS, SPLITS, absolute, written_path
from supermarket.formats.readers.base import WITHOUT_PHOTO, Reader
from supermarket.formats.records import Split
from supermarket.formats.sheets import Sheet, make_record
from supermarket.formats.text_files import numbered_lines
from supermarket.formats.yolo_labels import read_yolo_sheet

_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [], None)


class YoloReader(Reader):
    format = "YOLO"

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
        if not self._entries:
            raise UserError(f"{path} names no photos. Add a line such as 'train: images/train'.")
        self.splits = tuple(self._entries)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._names

    def read(self, split: str) -> Split:
        images = list(
            {str(image): image for entry in self._entries[split] for image in self._images_of(entry)}.values()
        )
        ids = {name: index for index, name in enumerate(self._names)}
        labels, masks, records = _Companions("labels", ".txt"), _Companions("masks", ".png"), []
        label_files = [labels.of(image) if self._names else None for image in images]
        for index, header in headers_of(images, split, self.findings):
            with self.findings.carrying_on():
                image, label_file = images[index], label_files[index]
                sheet = read_yolo_sheet(label_file, self._names, self.findings) if label_file else Sheet()
                mask = masks.of(image) if self.mask_legend.names else None
                records.append(make_record(image, header, sheet, ids, self.findings, Path(mask) if mask else None))
        # A list file may leave photos out on purpose.
        if all(self._locate(entry).is_dir() for entry in self._entries[split]):
            for file in labels.unused():
                self.findings.note(WITHOUT_PHOTO, partial(str, file))
        return Split(split, self.path, self._names, records)

    def _read_names(self, key: str) -> tuple[str, ...]:
        names = self._fields.get(key)
        if isinstance(names, dict):
            ids = [str(index) for index in range(len(names))]
            if set(names) != set(ids):
                raise UserError(f"{self.path}: the keys of '{key}' must be 0 to {len(names) - 1}, each once.")
            names = [names[index] for index in ids]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise UserError(f"{self.path} needs '{key}', a list of class names such as [milk, tea].")
        return class_list(names, f"{self.path}: '{key}'")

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

    def _images_of(self, entry: str) -> Iterator[Path]:
        location = self._locate(entry)
        if location.is_dir():
            yield from images_under(location)
        elif location.suffix.lower() != ".txt":
            yield location
        else:
            roots = [location.parent, *self._roots()]
            for number, line in numbered_lines(location):
                candidates = (absolute(root / written_path(line)) for root in roots)
                image = next((candidate for candidate in candidates if candidate.is_file()), None)
                if image is None:
                    self.findings.error(f"{location}, line {number}: {line.strip()} does not exist.")
                else:
                    yield image


class _Companions:
    """Finds a photo's label file or mask: where the last ``images`` in its path becomes ``role``, or beside it."""

    def __init__(self, role: str, suffix: str) -> None:
        self.role, self.suffix = role, suffix
        self._by_folder: dict[str, dict[str, str]] = {}
        self._used: set[str | None] = set()

    def of(self, image: Path) -> str | None:
        folder, name = os.path.split(image)
        if folder not in self._by_folder:
            self._by_folder[folder] = self._list(Path(folder))
        found = self._by_folder[folder].get(name.rpartition(".")[0])
        self._used.add(found)
        return found

    def unused(self) -> list[str]:
        files = (file for files in self._by_folder.values() for stem, file in files.items() if stem != "classes")
        return [file for file in files if file not in self._used]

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
