"""Which label file counts for which photo, in a folder that has a file for each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.readers.common.folder_layout import FolderLayout, PhotoFinder
from supermarket.formats.readers.common.photo_labels import PhotoLabels
from supermarket.formats.readers.common.yolo_labels import read_yolo_file
from supermarket.formats.readers.createml import read_createml_file
from supermarket.formats.readers.labelme import read_labelme_file
from supermarket.formats.readers.voc import read_voc_file
from supermarket.support.progress import track

VOC = "labelImg XML"
LABELME = "labelme"
CREATEML = "CreateML"
YOLO = "YOLO"
FORMATS = (VOC, LABELME, CREATEML, YOLO)
# labelImg switches format with one click, so a folder can mix them. A photo with several files takes the first kind.
_SUFFIXES = (".xml", ".json", ".txt")


class LabelFiles:
    """Reads a layout's label files, and pairs them and its masks with photos.

    ``class_lists`` gives the names in each list of classes. A file without a photo is left for the count of unused
    files.

    Attributes:
        labels: Each labelled photo's labels.
        formats: The format, of ``FORMATS``, that each photo's labels were in.
        masks: Each photo's PNG mask.
        replaced_prelabels: The files of a model's pre-labels whose photo someone has labelled since.
        faulty: The files that were reported as errors, and their photos.
    """

    def __init__(self, layout: FolderLayout, class_lists: Mapping[Path, Sequence[str]], findings: Findings) -> None:
        self._root = layout.root
        self._class_lists = class_lists
        self._findings = findings
        self._finder = PhotoFinder(layout.photos)
        self.labels: dict[Path, PhotoLabels] = {}
        self.formats: dict[Path, str] = {}
        self.masks: dict[Path, Path] = {}
        self.replaced_prelabels: list[str] = []
        self.faulty: set[Path] = set()
        files = sorted(layout.label_files, key=lambda file: _SUFFIXES.index(file.suffix.lower()))
        files += layout.masks
        for file in track(files, "Reading labels", len(files)):
            try:
                self._add(file)
            except UserError as error:
                self.faulty.update([file, *self._finder.nearest(file)])
                findings.error(str(error))

    def _add(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix == ".png":
            self._add_mask(file)
        elif suffix == ".txt":
            # Any text file could lie here, so only one with a photo's stem is taken for labels.
            if (photo := self._photo_of(file)) and self._is_free(photo, file):
                self._take(photo, read_yolo_file(file, self._class_list_for(file), self._findings), YOLO)
        elif suffix == ".xml" and (labels := read_voc_file(file, self._findings)):
            self._offer(self._photo_of(file), labels, VOC)
        elif suffix == ".json" and (labelme := read_labelme_file(file, self._findings)):
            photo = self._labelme_photo(file, labelme.named_photo, labelme.embeds_photo)
            self._offer(photo, labelme.labels, LABELME)
        elif suffix == ".json" and (labels := read_createml_file(file, self._findings)):
            self._offer(self._photo_of(file), labels, CREATEML)
        elif self._finder.nearest(file):
            expected = VOC if suffix == ".xml" else f"{LABELME} or {CREATEML}"
            raise UserError(f"{file} has a photo's name but is not a {expected} file.")

    def _add_mask(self, file: Path) -> None:
        photo = self._photo_of(file)
        if photo is None:
            return
        first_mask = self.masks.setdefault(photo, file)
        if first_mask != file:
            raise _two_files_error(first_mask, file, photo)

    def _labelme_photo(self, file: Path, named: Path | None, embeds_photo: bool) -> Path | None:
        """A labelme file's photo: the one of its stem, or else the one that it names, or else the file itself."""
        if not self._finder.nearest(file):
            if named and is_image_name(named.name) and named.is_file():
                # A file that was copied to another name still names the first one's photo.
                is_taken = named in self.labels and not self.labels[named].unreviewed
                return None if is_taken else named
            if embeds_photo:
                return file
        return self._photo_of(file, named)

    def _offer(self, photo: Path | None, labels: PhotoLabels, format: str) -> None:
        """Give ``labels`` to ``photo``, unless it has labels that go before them."""
        if photo and labels.unreviewed and photo in self.labels:
            self.replaced_prelabels.append(str(labels.file))
        elif photo and self._is_free(photo, Path(str(labels.file))):
            self._take(photo, labels, format)

    def _is_free(self, photo: Path, file: Path) -> bool:
        """Whether ``file`` may label ``photo``. Raises ``UserError`` if another file of its type already does.

        A model's pre-label gives way to what someone saved, in whatever format and folder.
        """
        if photo not in self.labels or self.labels[photo].unreviewed:
            return True
        other = Path(str(self.labels[photo].file))
        if other.suffix.lower() == file.suffix.lower():
            raise _two_files_error(other, file, photo)
        return False

    def _take(self, photo: Path, labels: PhotoLabels, format: str) -> None:
        if photo in self.labels:
            self.replaced_prelabels.append(str(self.labels[photo].file))
        self.labels[photo] = labels
        self.formats[photo] = format

    def _photo_of(self, file: Path, named: Path | None = None) -> Path | None:
        photos = self._finder.nearest(file) or self._finder.anywhere(file)
        photos = [photo for photo in photos if photo == named] or photos
        if len(photos) > 1:
            raise UserError(f"{file} could belong to {photos[0]} or to {photos[1]}. Give them different stems.")
        return photos[0] if photos else None

    def _class_list_for(self, file: Path) -> Sequence[str]:
        """The list nearest above a YOLO file: labelImg writes one into each folder, and their orders can differ."""
        if not self._class_lists:
            raise UserError(f"{self._root} has YOLO label files but no class names. Add a classes.txt or a data.yaml.")
        above = [class_list for class_list in self._class_lists if file.is_relative_to(class_list.parent)]
        nearest = max(above or self._class_lists, key=lambda class_list: len(class_list.parts))
        return self._class_lists[nearest]


def _two_files_error(first: Path, second: Path, photo: Path) -> UserError:
    return UserError(f"Both {first} and {second} label {photo}. Remove one of them.")
