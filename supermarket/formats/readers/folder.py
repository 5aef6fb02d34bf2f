"""Datasets that are just a folder, in which each photo has a label file or a PNG mask of its own."""

from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.headers import headers_of
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.paths import SPLITS, split_in
from supermarket.formats.readers.base import Reader, unsplit_note
from supermarket.formats.readers.common.folder_layout import FolderLayout
from supermarket.formats.readers.common.label_files import FORMATS, YOLO, LabelFiles
from supermarket.formats.readers.common.listing import drawn_names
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
    """Reads photos with their VOC, labelme, CreateML or YOLO files and PNG masks, in any mix.

    ``path`` is a dataset's folder, its folder of photos or of label files, or one label file. Raises
    ``NotADatasetError`` if no photo there has labels.
    """

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        self.reads_one_photo = not path.is_dir()
        self._layout = layout = FolderLayout.of(path)
        class_lists = {file: self._read_class_list(file) for file in layout.class_lists}
        self._files = files = LabelFiles(layout, class_lists, findings)
        self._require_labels()

        formats = [name for name in FORMATS if name in files.formats.values()]
        self.format = " and ".join([*formats, "masks"] if files.masks else formats)
        listed_names = tuple(dict.fromkeys(chain.from_iterable(class_lists.values())))
        self._names = self._box_classes(listed_names)
        # Beside label files, a list of classes is the masks' too only if it starts as labelme's exporter writes it.
        if not files.labels or listed_names[:1] == (BACKGROUND_NAME,):
            self.mask_legend = MaskLegend(listed_names)

        # YOLO's tools write no file for a photo without objects. The others write none for a photo not yet opened.
        self._needs_label_file = formats != [YOLO] or self._is_from_labelimg() or bool(files.replaced_prelabels)
        self._understood = {*layout.class_lists, *layout.image_sets, *layout.drawings, *layout.photos, *files.faulty}
        self._photos = self._photos_by_split(layout.photos if path.is_dir() else [])
        self.splits = tuple(split for split in SPLITS if self._photos[split])

    @property
    @override
    def class_names(self) -> tuple[str, ...]:
        return self._names

    @override
    def photos(self, split: str) -> list[str]:
        return list(map(str, self._photos[split]))

    @override
    def other_files(self) -> list[str]:
        files = self._files
        label_files = [labels.file for labels in files.labels.values()]
        return [
            str(file) for file in (*label_files, *files.masks.values(), *files.replaced_prelabels, *self._understood)
        ]

    @override
    def read(self, split: str) -> Split:
        ids = {name: index for index, name in enumerate(self._names)}
        records = []
        for index, header in headers_of(self._photos[split], split, self.findings):
            photo = self._photos[split][index]
            labels = self._files.labels.get(photo, PhotoLabels())
            with self.findings.carrying_on():
                records.append(make_record(photo, header, labels, ids, self.findings, self._files.masks.get(photo)))
        return Split(split, self.path, self._names, records)

    def _require_labels(self) -> None:
        all_labels = self._files.labels.values()
        if not all_labels and not self._files.masks and not self.findings.errors:
            raise NotADatasetError(
                f"{self.path} is not a dataset: it has no data.yaml, no export of COCO, CVAT, Label Studio or "
                "CreateML, no CSV of boxes, and no photo with an XML, JSON or YOLO text file, or a PNG mask, of the "
                "same stem."
            )
        if all_labels and all(labels.unreviewed for labels in all_labels):
            raise UserError(
                f"{self.path} holds only a model's pre-labels. Correct and save them in labelImg or labelme first."
            )

    def _box_classes(self, listed_names: tuple[str, ...]) -> tuple[str, ...]:
        """The listed classes and then any others that people have drawn. A set of only masks has none."""
        if not self._files.labels:
            return ()
        reviewed = [labels for labels in self._files.labels.values() if not labels.unreviewed]
        names = dict.fromkeys([*listed_names, *drawn_names(reviewed)])
        return tuple(name for name in names if name not in (IGNORE_NAME, BACKGROUND_NAME))

    def _is_from_labelimg(self) -> bool:
        """Whether a ``classes.txt`` lies among the label files, where labelImg saves it in its YOLO mode."""
        label_folders = {Path(str(labels.file)).parent for labels in self._files.labels.values()}
        return any(file.name == "classes.txt" and file.parent in label_folders for file in self._layout.class_lists)

    def _subset_lists(self) -> list[tuple[str, Path]]:
        """Each subset's name and its list of photos. VOC's lists for detection go before those for other tasks."""
        files = self._layout.image_sets
        main = [file for file in files if file.parent.name.lower() == "main"]
        files = main if any(split_in(file.stem) for file in main) else files
        return [(file.stem, file) for file in files if file.suffix == ".txt"]

    def _photos_by_split(self, photos: list[Path]) -> dict[str, list[Path]]:
        """Sort ``photos`` and all labelled ones into splits, by lists or by folder names. Those left out are noted."""
        files = self._files
        list_files = self._subset_lists()
        self._understood.update(file for _, file in list_files)
        lists = SubsetLists(list_files)
        all_photos = sorted({*photos, *files.labels, *files.masks}, key=str)
        subsets = {photo: lists.subsets_of(photo) for photo in all_photos}
        stated_splits = {photo: self._splits_of(photo, names) for photo, names in subsets.items()}
        has_splits = any(stated_splits.values())
        by_split = defaultdict(list)
        for photo, splits in stated_splits.items():
            is_labelled = photo in files.labels or photo in files.masks
            is_unsplit = has_splits and not splits
            if files.labels.get(photo, PhotoLabels()).unreviewed:
                self.findings.note(UNREVIEWED, partial(str, photo))
            elif not is_labelled and photo in files.faulty:
                continue
            elif not is_labelled and is_unsplit and not subsets[photo]:
                self.findings.note("unlabelled pictures outside every split passed over", partial(str, photo))
            elif not is_labelled and self._needs_label_file:
                self.findings.note(WITHOUT_LABEL_FILE, partial(str, photo))
            else:
                if is_unsplit:
                    subset = subsets[photo][0] if subsets[photo] else photo.parent.name
                    self.findings.note(unsplit_note(subset), partial(str, photo))
                for split in splits or ["train"]:
                    by_split[split].append(photo)
        return by_split

    def _splits_of(self, photo: Path, subsets: list[str]) -> set[str]:
        """The splits that the ``subsets`` which list a photo stand for, or else the one that its folder does."""
        listed = {split for subset in subsets if (split := split_in(subset))}
        if len(listed) > 1:
            listed.discard("test")  # VOC's test list often repeats the validation list.
        if listed:
            return listed
        by_folder = self._layout.split_by_folder(photo)
        return {by_folder} if by_folder else set()

    def _read_class_list(self, path: Path) -> tuple[str, ...]:
        """The classes in a text file with one on each line.

        A blank line is a class without a name only where the label files use the ids that this makes room for.
        """
        lines = [line.strip() for line in read_text(path).rstrip().splitlines() if line.strip() != IGNORE_NAME]
        names = [line for line in lines if line]
        if len(names) < len(lines) and self._uses_id_from(len(names)):
            return self._named(lines, path)
        return self._named(names, path)

    def _uses_id_from(self, first_id: int) -> bool:
        """Whether a row of a YOLO file has a class id of ``first_id`` or more."""
        files = (file for file in self._layout.label_files if file.suffix.lower() == ".txt")
        rows = (line.split() for file in files for line in ends_of(file).splitlines())
        return any(len(row) > 4 and row[0].isdecimal() and int(row[0]) >= first_id for row in rows)
