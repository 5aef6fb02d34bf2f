"""Roboflow's export of semantic masks: ``NAME_mask.png`` beside ``NAME.jpg``, and ``_classes.csv`` in each split."""

import csv
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.headers import headers_of
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import SPLITS, split_named, walk
from supermarket.formats.readers.base import Reader
from supermarket.formats.readers.common.photo_labels import PhotoLabels, make_record
from supermarket.formats.readers.common.text_files import ends_of, numbered_lines
from supermarket.formats.records import Split
from supermarket.formats.shapes import IGNORE_VALUE

_CLASS_TABLE = "_classes.csv"
_MASK_END = "_mask.png"
_VALUE_HEADING = "pixel value"


class RoboflowMaskReader(Reader):
    """Reads photos with their masks, and no boxes. ``path`` is the export's folder, or one split's."""

    format = "Roboflow masks"

    @staticmethod
    def files_in(folder: Path) -> list[Path]:
        """The ``_classes.csv`` files of a folder and of its splits that give pixel values.

        Roboflow's export for classification has files of that name with other columns.
        """
        split_folders = [part for part in sorted(folder.iterdir()) if split_named(part.name)]
        tables = [part / _CLASS_TABLE for part in (folder, *split_folders)]
        return [table for table in tables if _VALUE_HEADING in ends_of(table)[:500].lower()]

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        self._tables = self.files_in(path)
        legends = {table: self._read_table(table) for table in self._tables}
        self.mask_legend = MaskLegend(legends[self._tables[0]])
        self._photos: dict[str, list[Path]] = defaultdict(list)
        self._masks: dict[Path, Path] = {}
        for table, names in legends.items():
            if names != self.mask_legend.names:
                raise UserError(f"{self._tables[0]} and {table} list different classes. Export the dataset again.")
        # A split's folder may have lost its table, or the only table may lie above the splits.
        for folder, files in walk(path, 1):
            if folder / _CLASS_TABLE in legends or split_named(folder.name):
                self._add_folder(folder, files)
        self.splits = tuple(split for split in SPLITS if self._photos[split])
        if not self._masks:
            raise UserError(f"{path} has a {_CLASS_TABLE}, but no photo with a NAME{_MASK_END} beside it.")

    @property
    @override
    def class_names(self) -> tuple[str, ...]:
        return ()

    @override
    def photos(self, split: str) -> list[str]:
        return list(map(str, self._photos[split]))

    @override
    def other_files(self) -> list[str]:
        return list(map(str, [*self._tables, *self._masks.values()]))

    @override
    def read(self, split: str) -> Split:
        photos = self._photos[split]
        records = [
            make_record(photos[index], header, PhotoLabels(), {}, self.findings, self._masks.get(photos[index]))
            for index, header in headers_of(photos, split, self.findings)
        ]
        return Split(split, self.path, (), records)

    def _add_folder(self, folder: Path, names: list[str]) -> None:
        masks = {name[: -len(_MASK_END)]: folder / name for name in names if name.lower().endswith(_MASK_END)}
        for name in names:
            if is_image_name(name) and not name.lower().endswith(_MASK_END):
                photo = folder / name
                self._photos[split_named(folder.name) or "train"].append(photo)
                if photo.stem in masks:
                    self._masks[photo] = masks[photo.stem]

    def _read_table(self, table: Path) -> tuple[str, ...]:
        """The class of each pixel value, from 0 to the highest that a table lists."""
        lines = dropwhile(lambda entry: _VALUE_HEADING not in entry[1].lower(), numbered_lines(table))
        _, header = next(lines)
        delimiter = max(",;\t", key=header.count)

        def cells_of(line: str) -> list[str]:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]

        names = {}
        for number, line in lines:
            row = dict(zip(cells_of(header.lower()), cells_of(line), strict=False))
            value = row.get(_VALUE_HEADING, "").removesuffix(".0")
            if value.isdecimal() and int(value) < IGNORE_VALUE and "class" in row:
                names[int(value)] = row["class"]
            elif any(row.values()):
                raise UserError(f"{table}, line {number}: expected a pixel value below {IGNORE_VALUE} and a class.")
        highest_value = max(names, default=-1)
        return self._named([names.get(value, "") for value in range(highest_value + 1)], table)
