"""Which label file counts for which photo, in a folder that has a file for each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.readers.common.folder_layout import FolderLayout, PhotoFinder
from supermarket.formats.readers.common.photo_labels import PhotoLabels
from supermarket.formats.readers.common.yolo_labels import read_yolo_sheet
from supermarket.formats.readers.createml import read_createml_sheet
from supermarket.formats.readers.labelme import read_labelme_file
from supermarket.formats.readers.voc import read_voc_sheet
from supermarket.support.progress import track

VOC, LABELME, CREATEML, YOLO = FORMATS = ("labelImg XML", "labelme", "CreateML", "YOLO")
# labelImg switches format with one click, so a folder can mix them. A photo with several files takes the first kind.
_SUFFIXES = (".xml", ".json", ".txt")


class LabelFiles:
    """Reads a layout's label files into ``sheets`` and finds its ``masks``, both by photo.

    ``class_lists`` gives the names in each list of classes. ``faulty`` has the files that were reported as errors, with
    their photos. A file without a photo is left for the count of unused files.
    """

    def __init__(self, layout: FolderLayout, class_lists: Mapping[Path, Sequence[str]], findings: Findings) -> None:
        self._root, self._class_lists, self._findings = layout.root, class_lists, findings
        self._finder = PhotoFinder(layout.photos)
        self.sheets: dict[Path, PhotoLabels] = {}
        self.formats: dict[Path, str] = {}
        self.masks: dict[Path, Path] = {}
        self.replaced_prelabels: list[str] = []
        self.faulty: set[Path] = set()
        files = sorted(layout.label_files, key=lambda file: _SUFFIXES.index(file.suffix.lower()))
        for file in track([*files, *layout.masks], "Reading labels", len(files) + len(layout.masks)):
            try:
                self._add(file)
            except UserError as error:
                self.faulty.update([file, *self._finder.nearest(file)])
                findings.error(str(error))

    def _add(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if suffix == ".png":
            if (photo := self._photo_of(file)) and self.masks.setdefault(photo, file) != file:
                raise _two_files_error(self.masks[photo], file, photo)
        elif suffix == ".txt":
            # Any text file could lie here, so only one with a photo's stem is taken for labels.
            if (photo := self._photo_of(file)) and self._is_free(photo, file):
                self._take(photo, read_yolo_sheet(file, self._class_list_for(file), self._findings), YOLO)
        elif suffix == ".xml" and (sheet := read_voc_sheet(file, self._findings)):
            self._offer(self._photo_of(file), sheet, VOC)
        elif suffix == ".json" and (labelme := read_labelme_file(file, self._findings)):
            self._offer(self._labelme_photo(file, labelme.named_photo, labelme.embeds_photo), labelme.sheet, LABELME)
        elif suffix == ".json" and (sheet := read_createml_sheet(file, self._findings)):
            self._offer(self._photo_of(file), sheet, CREATEML)
        elif self._finder.nearest(file):
            expected = VOC if suffix == ".xml" else f"{LABELME} or {CREATEML}"
            raise UserError(f"{file} has a photo's name but is not a {expected} file.")

    def _labelme_photo(self, file: Path, named: Path | None, embeds_photo: bool) -> Path | None:
        if not self._finder.nearest(file):
            if named and is_image_name(named.name) and named.is_file():
                # A file that was copied to another name still names the first one's photo.
                return named if named not in self.sheets or self.sheets[named].unreviewed else None
            if embeds_photo:
                return file
        return self._photo_of(file, named)

    def _offer(self, photo: Path | None, sheet: PhotoLabels, format: str) -> None:
        if photo and sheet.unreviewed and photo in self.sheets:
            self.replaced_prelabels.append(str(sheet.file))
        elif photo and self._is_free(photo, Path(str(sheet.file))):
            self._take(photo, sheet, format)

    def _is_free(self, photo: Path, file: Path) -> bool:
        """A model's pre-label gives way to what someone saved, in whatever format and folder."""
        if photo not in self.sheets or self.sheets[photo].unreviewed:
            return True
        other = Path(str(self.sheets[photo].file))
        if other.suffix.lower() == file.suffix.lower():
            raise _two_files_error(other, file, photo)
        return False

    def _take(self, photo: Path, sheet: PhotoLabels, format: str) -> None:
        if photo in self.sheets:
            self.replaced_prelabels.append(str(self.sheets[photo].file))
        self.sheets[photo], self.formats[photo] = sheet, format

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
        above = [listing for listing in self._class_lists if file.is_relative_to(listing.parent)]
        return self._class_lists[max(above or self._class_lists, key=lambda listing: len(listing.parts))]


def _two_files_error(first: Path, second: Path, photo: Path) -> UserError:
    return UserError(f"Both {first} and {second} label {photo}. Remove one of them.")
