"""Datasets that are just a folder: each photo has a labelImg XML, labelme JSON or YOLO text file, or a PNG mask."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.headers import headers_of
from supermarket.formats.images import is_image_name
from supermarket.formats.masks import MaskLegend
from supermarket.formats.names import class_list
from supermarket.formats.paths import SPLITS, split_named
from supermarket.formats.readers.base import WITHOUT_PHOTO, Reader
from supermarket.formats.readers.folder_layout import FolderLayout, PhotoFinder
from supermarket.formats.readers.labelme import read_labelme_file
from supermarket.formats.readers.voc import read_voc_sheet
from supermarket.formats.records import Split
from supermarket.formats.shapes import BACKGROUND_NAME, IGNORE_NAME
from supermarket.formats.sheets import Sheet, make_record
from supermarket.formats.text_files import numbered_lines
from supermarket.formats.yolo_labels import read_yolo_sheet
from supermarket.progress import track

# labelImg switches format with one click, so a folder can mix them. A photo with several files takes the first kind.
_FORMATS = {".xml": "labelImg XML", ".json": "labelme", ".txt": "YOLO"}


class FolderReader(Reader):
    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        self._layout = layout = FolderLayout.of(path)
        self._finder = PhotoFinder(layout.photos)
        self._sheets: dict[Path, Sheet] = {}
        self._masks: dict[Path, Path] = {}
        self._lists = {file: _read_class_list(file) for file in layout.class_lists}
        listed = tuple(dict.fromkeys(name for names in self._lists.values() for name in names))
        files = sorted(layout.label_files, key=lambda file: list(_FORMATS).index(file.suffix.lower()))
        for file in track(files, "Reading labels", len(files)):
            with findings.carrying_on():
                self._add_label_file(file)
        for mask in layout.masks:
            with findings.carrying_on():
                photo = self._photo_of(mask, self._masks)
                if photo:
                    self._masks[photo] = mask
        if not self._sheets and not self._masks and not findings.errors:
            raise UserError(
                f"{path} is not a dataset: it has no data.yaml or COCO JSON, and no photo with a labelImg XML, "
                "labelme JSON or YOLO text file, or a PNG mask, of the same stem."
            )
        if self._sheets and all(sheet.unreviewed for sheet in self._sheets.values()):
            raise UserError(
                f"{path} holds only a model's pre-labels. Correct and save them in labelImg or labelme first."
            )
        suffixes = {Path(str(sheet.file)).suffix.lower() for sheet in self._sheets.values()}
        self.format = " and ".join(
            [name for suffix, name in _FORMATS.items() if suffix in suffixes] + ["masks"] * bool(self._masks)
        )
        drawn = sorted(
            {shape.name for sheet in self._sheets.values() if not sheet.unreviewed for shape in sheet.shapes}
        )
        names = dict.fromkeys([*listed, *drawn] if self._sheets else ())
        self._names = tuple(name for name in names if name not in (IGNORE_NAME, BACKGROUND_NAME))
        self.mask_legend = MaskLegend(listed if not self._sheets or listed[:1] == (BACKGROUND_NAME,) else ())
        self._photos = self._photos_by_split([*layout.photos] if path.is_dir() else [])
        self.splits = tuple(split for split in SPLITS if self._photos[split])

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._names

    def read(self, split: str) -> Split:
        ids, records = {name: index for index, name in enumerate(self._names)}, []
        for index, header in headers_of(self._photos[split], split, self.findings):
            with self.findings.carrying_on():
                photo = self._photos[split][index]
                records.append(
                    make_record(
                        photo, header, self._sheets.get(photo, Sheet()), ids, self.findings, self._masks.get(photo)
                    )
                )
        return Split(split, self.path, self._names, records)

    def _add_label_file(self, file: Path) -> None:
        suffix, named, embeds = file.suffix.lower(), None, False
        if suffix == ".txt":
            # Any text file could lie here, so only one with a photo's stem is taken for labels.
            photo = self._photo_of(file, self._sheets) if self._finder.anywhere(file) else None
            if photo and self._is_free(photo):
                self._sheets[photo] = read_yolo_sheet(file, self._class_list_for(file), self.findings)
            return
        if suffix == ".xml":
            sheet = read_voc_sheet(file, self.findings)
        else:
            sheet, named, embeds = read_labelme_file(file, self.findings) or (None, None, False)
        if sheet is None:
            if self._finder.nearest(file):
                self.findings.error(f"{file} has a photo's name but is not a {_FORMATS[suffix]} file.")
            return
        if named and not self._finder.nearest(file) and is_image_name(named.name) and named.is_file():
            self._sheets.setdefault(named, sheet)
        elif embeds and not self._finder.nearest(file):
            self._sheets[file] = sheet
        elif (photo := self._photo_of(file, self._sheets, named)) and self._is_free(photo):
            self._sheets[photo] = sheet

    def _is_free(self, photo: Path) -> bool:
        """A pre-label gives way to what someone saved in another format."""
        return photo not in self._sheets or self._sheets[photo].unreviewed

    def _photo_of(
        self, file: Path, paired: dict[Path, Sheet] | dict[Path, Path], named: Path | None = None
    ) -> Path | None:
        photos = self._finder.nearest(file) or self._finder.anywhere(file)
        photos = [photo for photo in photos if photo == named] or photos
        if len(photos) > 1:
            raise UserError(f"{file} could belong to {photos[0]} or to {photos[1]}. Give them different stems.")
        if not photos:
            self.findings.note(WITHOUT_PHOTO, partial(str, file))
            return None
        other = paired.get(photos[0])
        other_file = Path(str(other.file)) if isinstance(other, Sheet) else other
        if other_file and other_file.suffix.lower() == file.suffix.lower():
            raise UserError(f"Both {other_file} and {file} label {photos[0]}. Remove one of them.")
        return photos[0]

    def _class_list_for(self, file: Path) -> tuple[str, ...]:
        """The list nearest above a YOLO file: labelImg writes one into each folder, and their orders can differ."""
        above = [listing for listing in self._lists if file.is_relative_to(listing.parent)]
        if not self._lists:
            raise UserError(f"{self.path} has YOLO label files but no class names. Add a classes.txt or a data.yaml.")
        return self._lists[max(above or self._lists, key=lambda listing: len(listing.parts))]

    def _photos_by_split(self, photos: list[Path]) -> dict[str, list[Path]]:
        """By VOC's ImageSets or by folder names. Where those exist, they leave stray unlabelled pictures out."""
        lists = sorted(self._layout.image_sets, key=lambda file: file.parent.name.lower() == "main")
        listed = {
            line.strip(): split
            for file in lists
            if (split := split_named(file.stem))
            for _, line in numbered_lines(file)
        }
        stated = {
            photo: listed.get(photo.stem) or self._layout.split_by_folder(photo)
            for photo in sorted({*photos, *self._sheets, *self._masks}, key=str)
        }
        by_split, has_splits = defaultdict(list), any(stated.values())
        for photo, split in stated.items():
            if self._sheets.get(photo, Sheet()).unreviewed:
                self.findings.note("photos passed over, as nobody has reviewed their pre-labels", partial(str, photo))
            elif split or not has_splits or photo in self._sheets or photo in self._masks:
                by_split[split or "train"].append(photo)
            else:
                self.findings.note("unlabelled pictures outside every split passed over", partial(str, photo))
        return by_split


def _read_class_list(path: Path) -> tuple[str, ...]:
    return class_list((line for _, line in numbered_lines(path) if line.strip() != IGNORE_NAME), path)
