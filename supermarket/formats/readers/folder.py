"""Datasets that are just a folder, in which each photo has a label file or a PNG mask of its own."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.headers import headers_of
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.paths import SPLITS, split_in
from supermarket.formats.readers.base import Reader, unsplit_note
from supermarket.formats.readers.common.folder_layout import FolderLayout
from supermarket.formats.readers.common.label_files import FORMATS, YOLO, LabelFiles
from supermarket.formats.readers.common.photo_labels import PhotoLabels, make_record
from supermarket.formats.readers.common.subset_lists import SubsetLists
from supermarket.formats.readers.common.text_files import ends_of, read_text
from supermarket.formats.records import Split
from supermarket.formats.shapes import BACKGROUND_NAME, IGNORE_NAME

UNREVIEWED = "photos passed over, as nobody has reviewed their pre-labels"
WITHOUT_LABEL_FILE = "photos left out, as they have no label file yet"


class NotADatasetError(UserError):
    """The path holds no labels in any format that is read."""


class FolderReader(Reader):
    """``path`` is a dataset's folder, its folder of photos or of label files, or one label file."""

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        self.reads_one_photo = not path.is_dir()
        self._layout = layout = FolderLayout.of(path)
        lists = {file: self._read_class_list(file) for file in layout.class_lists}
        self._labels = labels = LabelFiles(layout, lists, findings)
        if not labels.sheets and not labels.masks and not findings.errors:
            raise NotADatasetError(
                f"{path} is not a dataset: it has no data.yaml, no export of COCO, CVAT, Label Studio or CreateML, no "
                "CSV of boxes, and no photo with an XML, JSON or YOLO text file, or a PNG mask, of the same stem."
            )
        if labels.sheets and all(sheet.unreviewed for sheet in labels.sheets.values()):
            raise UserError(
                f"{path} holds only a model's pre-labels. Correct and save them in labelImg or labelme first."
            )
        formats = [name for name in FORMATS if name in labels.formats.values()]
        self.format = " and ".join([*formats, "masks"] if labels.masks else formats)
        listed = tuple(dict.fromkeys(name for names in lists.values() for name in names))
        reviewed = [sheet for sheet in labels.sheets.values() if not sheet.unreviewed]
        drawn = sorted({shape.name for sheet in reviewed for shape in sheet.shapes})
        names = dict.fromkeys([*listed, *drawn] if labels.sheets else ())
        self._names = tuple(name for name in names if name not in (IGNORE_NAME, BACKGROUND_NAME))
        self.mask_legend = MaskLegend(listed if not labels.sheets or listed[:1] == (BACKGROUND_NAME,) else ())
        # YOLO's tools write no file for a photo without objects. The others write none for a photo not yet opened,
        # and so does labelImg in its YOLO mode, which shows by the classes.txt that it saves among the label files.
        label_folders = {Path(str(sheet.file)).parent for sheet in labels.sheets.values()}
        is_from_labelimg = any(file.name == "classes.txt" and file.parent in label_folders for file in lists)
        self._needs_label_file = formats != [YOLO] or is_from_labelimg or bool(labels.replaced_prelabels)
        self._understood = {*layout.class_lists, *layout.image_sets, *layout.drawings, *layout.photos, *labels.faulty}
        self._photos = self._photos_by_split(layout.photos if path.is_dir() else [])
        self.splits = tuple(split for split in SPLITS if self._photos[split])

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._names

    def photos(self, split: str) -> list[str]:
        return list(map(str, self._photos[split]))

    def other_files(self) -> list[str]:
        labels = self._labels
        files = [*(sheet.file for sheet in labels.sheets.values()), *labels.masks.values(), *labels.replaced_prelabels]
        return list(map(str, [*files, *self._understood]))

    def read(self, split: str) -> Split:
        ids, records = {name: index for index, name in enumerate(self._names)}, []
        for index, header in headers_of(self._photos[split], split, self.findings):
            with self.findings.carrying_on():
                photo = self._photos[split][index]
                sheet, mask = self._labels.sheets.get(photo, PhotoLabels()), self._labels.masks.get(photo)
                records.append(make_record(photo, header, sheet, ids, self.findings, mask))
        return Split(split, self.path, self._names, records)

    def _subset_lists(self) -> list[tuple[str, Path]]:
        """Each subset's name and its list of photos. VOC's lists for detection go before those for other tasks."""
        files = self._layout.image_sets
        main = [file for file in files if file.parent.name.lower() == "main"]
        files = main if any(split_in(file.stem) for file in main) else files
        return [(file.stem, file) for file in files if file.suffix == ".txt"]

    def _photos_by_split(self, photos: list[Path]) -> dict[str, list[Path]]:
        """By lists or by folder names. Where those exist, they leave stray unlabelled pictures out."""
        labels, list_files = self._labels, self._subset_lists()
        self._understood.update(file for _, file in list_files)
        lists = SubsetLists(list_files)
        subsets = {
            photo: lists.subsets_of(photo) for photo in sorted({*photos, *labels.sheets, *labels.masks}, key=str)
        }
        stated = {photo: self._splits_of(photo, names) for photo, names in subsets.items()}
        by_split, has_splits = defaultdict(list), any(stated.values())
        for photo, splits in stated.items():
            is_labelled = photo in labels.sheets or photo in labels.masks
            if labels.sheets.get(photo, PhotoLabels()).unreviewed:
                self.findings.note(UNREVIEWED, partial(str, photo))
            elif not is_labelled and photo in labels.faulty:
                continue
            elif not is_labelled and has_splits and not splits and not subsets[photo]:
                self.findings.note("unlabelled pictures outside every split passed over", partial(str, photo))
            elif not is_labelled and self._needs_label_file:
                self.findings.note(WITHOUT_LABEL_FILE, partial(str, photo))
            else:
                if has_splits and not splits:
                    self.findings.note(unsplit_note((subsets[photo] or [photo.parent.name])[0]), partial(str, photo))
                for split in splits or ["train"]:
                    by_split[split].append(photo)
        return by_split

    def _splits_of(self, photo: Path, subsets: list[str]) -> set[str]:
        listed = {split for subset in subsets if (split := split_in(subset))}
        by_folder = self._layout.split_by_folder(photo)
        # VOC's test list often repeats the validation list.
        return listed - {"test"} or listed or ({by_folder} if by_folder else set())

    def _read_class_list(self, path: Path) -> tuple[str, ...]:
        """A blank line is a class without a name only where the label files use the ids that this makes room for."""
        lines = [line.strip() for line in read_text(path).rstrip().splitlines() if line.strip() != IGNORE_NAME]
        names = list(filter(None, lines))
        return self._named(lines if len(names) < len(lines) and self._uses_id_from(len(names)) else names, path)

    def _uses_id_from(self, first_id: int) -> bool:
        files = (file for file in self._layout.label_files if file.suffix.lower() == ".txt")
        rows = (line.split() for file in files for line in ends_of(file).splitlines())
        return any(len(row) > 4 and row[0].isdecimal() and int(row[0]) >= first_id for row in rows)
