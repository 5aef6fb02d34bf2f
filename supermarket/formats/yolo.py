"""YOLO datasets: a ``data.yaml`` and one text file of normalised boxes or polygons per photo."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from supermarket.errors import UserError
from supermarket.formats.image_header import read_header
from supermarket.formats.images import images_under
from supermarket.formats.paths import absolute, spellings, written_path
from supermarket.formats.records import Record, Split, repaired

# A box may hang over the edge a little; a value past this can only be in pixels.
_LARGEST_NORMALISED = 1.5


class YoloReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # BaseLoader keeps every value as text, so products named `007` or `no` keep their names.
            self._fields = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        if not isinstance(self._fields, dict):
            raise UserError(f"{path} is not a YOLO data file: it needs the keys train, val and names.")
        self.class_names = self._read_names()

    def read(self, split: str) -> Split:
        entries = next((self._fields[key] for key in spellings(split) if self._fields.get(key)), None)
        entries = [entries] if isinstance(entries, str) else entries
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise UserError(f"{self.path} has no {split} split. Add a line such as '{split}: images/{split}'.")
        images = dict.fromkeys(image for entry in entries for image in self._images_of(entry))
        repairs: Counter[str] = Counter()
        records = [repaired(self._read_record(image), repairs) for image in images]
        return Split(split, self.path, self.class_names, records, repairs)

    def _read_names(self) -> tuple[str, ...]:
        names = self._fields.get("names")
        if isinstance(names, dict):
            ids = [str(index) for index in range(len(names))]
            if set(names) != set(ids):
                raise UserError(f"{self.path}: the keys of 'names' must be 0 to {len(names) - 1}, each once.")
            names = [names[index] for index in ids]
        if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
            raise UserError(f"{self.path} needs 'names', a list of class names such as [milk, tea].")
        stated_count = self._fields.get("nc")
        if stated_count and stated_count != str(len(names)):
            raise UserError(f"{self.path}: nc is {stated_count} but 'names' lists {len(names)} classes.")
        name, uses = Counter(names).most_common(1)[0]
        if uses > 1:
            raise UserError(f"{self.path}: 'names' lists {name!r} {uses} times. Give each class its own name.")
        return tuple(names)

    def _roots(self) -> list[Path]:
        """Where relative entries start: at ``path``, or beside this file if the data has moved away from there."""
        stated = absolute(self.path.parent / written_path(str(self._fields.get("path", ""))))
        return [stated, self.path.parent]

    def _locate(self, entry: str) -> Path:
        written = written_path(entry)
        forms = [written]
        if written.parts[:1] == ("..",):
            # Roboflow writes ../train/images for a folder that lies beside data.yaml.
            forms.insert(0 if "roboflow" in self._fields else 1, Path(*written.parts[1:]))
        forms += [
            Path(*(spelling if part in spellings("val") else part for part in form.parts))
            for form in forms
            for spelling in spellings("val")
        ]
        candidates = [absolute(root / form) for root in self._roots() for form in forms]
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
            for number, line in _numbered_lines(location):
                candidates = (absolute(root / written_path(line)) for root in [location.parent, *self._roots()])
                image = next((candidate for candidate in candidates if candidate.is_file()), None)
                if image is None:
                    raise UserError(f"{location}, line {number}: {line.strip()} does not exist.")
                yield image

    def _read_record(self, image: Path) -> Record:
        size_wh = read_header(image).upright_wh
        label_file = _label_file(image)
        rows = []
        for number, line in _numbered_lines(label_file) if label_file else ():
            try:
                rows.append(parse_row(line, len(self.class_names)))
            except ValueError as error:
                raise UserError(f"{label_file}, line {number}: {error}.") from error
        table = np.array(rows, np.float64).reshape(-1, 5)
        return Record(
            image, size_wh, table[:, 1:] * (size_wh * 2), table[:, 0].astype(np.int64), np.zeros(len(rows), bool)
        )


def _label_file(image: Path) -> Path | None:
    """Where the last ``images`` in the path becomes ``labels``, or else beside the photo."""
    beside = image.with_suffix(".txt")
    parts = list(beside.parts)
    candidates = [beside]
    positions = [index for index, part in enumerate(parts) if part.lower() == "images"]
    if positions:
        parts[positions[-1]] = "labels" if parts[positions[-1]].islower() else "Labels"
        candidates.insert(0, Path(*parts))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _numbered_lines(path: Path) -> list[tuple[int, str]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def parse_row(line: str, class_count: int) -> tuple[float, float, float, float, float]:
    """A box or polygon row as class id and normalised ``x0, y0, x1, y1``."""
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with decimal points between spaces, found {line.strip()[:60]!r}") from None
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected 'class x y width height' or a polygon, found {len(values) + 1} values")
    if not label.is_integer() or not 0 <= label < class_count:
        raise ValueError(f"class {label:g} is not in 'names', whose ids are 0 to {class_count - 1}")
    if not math.isfinite(sum(values)):
        raise ValueError("a coordinate is not a finite number")
    largest = max(values, key=abs)
    if abs(largest) > _LARGEST_NORMALISED:
        raise ValueError(f"{largest:g} looks like pixels; divide coordinates by the image's width and height")
    if len(values) == 4:
        x, y, width, height = values
        return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return label, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
