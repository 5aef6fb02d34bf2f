"""Apple's CreateML JSON: a file for each photo from labelImg, or one for many from Roboflow and others."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.limits import COCO_FILE_MB, LABELME_FILE_MB
from supermarket.formats.names import clean_name
from supermarket.formats.paths import split_in, written_path
from supermarket.formats.readers.common.listing import Listing, ListingReader, drawn_names
from supermarket.formats.readers.common.photo_labels import SHAPE_ERRORS, PhotoLabels, bad_shape_message
from supermarket.formats.readers.common.text_files import read_json
from supermarket.formats.shapes import Shape

_PHOTO_KEYS = ("image", "imagefilename", "imageFilename")
_PHOTO_NAME = re.compile(rf'"(?:{"|".join(_PHOTO_KEYS)})"\s*:\s*"([^"]*)"')


class CreateMlReader(ListingReader):
    """Reads CreateML files that list many photos. ``read_createml_file`` reads one that is named after its photo."""

    format = "CreateML"
    suffix = ".json"

    @classmethod
    @override
    def recognises(cls, file: Path, ends: str) -> bool:
        stems = [written_path(name).stem for name in _PHOTO_NAME.findall(ends)]
        is_for_many = len(stems) > 1 or "annotation" in file.name.lower() or split_in(file.stem)
        return ends.startswith("[") and '"coordinates"' in ends and bool(is_for_many) and file.stem not in stems

    @override
    def parse(self, file: Path) -> list[Listing]:
        entries = _entries_by_photo(read_json(file, COCO_FILE_MB))
        if entries is None:
            raise UserError(f"{file} is not a CreateML file: it needs a list of images with their annotations.")
        all_labels = [_labels_of(boxes, file, photo, self.findings) for photo, boxes in entries.items()]
        return [Listing(file, drawn_names(all_labels), list(entries), all_labels.copy)]


def read_createml_file(path: Path, findings: Findings) -> PhotoLabels | None:
    """The boxes, in pixels, of the photo that a CreateML file is named after, or ``None`` for other JSON."""
    entries = _entries_by_photo(read_json(path, LABELME_FILE_MB)) or {}
    for photo, boxes in entries.items():
        # The name in the file goes stale when someone renames the photo and the file.
        if len(entries) == 1 or written_path(photo).stem == path.stem:
            return _labels_of(boxes, path, photo, findings)
    return None


def _entries_by_photo(document: Any) -> dict[str, list[Any]] | None:
    """The annotations of each photo by its written name, or ``None`` if ``document`` is not CreateML's."""
    if not isinstance(document, list) or not all(isinstance(entry, dict) for entry in document):
        return None
    entries: dict[str, list[Any]] = {}
    for entry in document:
        photo = next((entry[key] for key in _PHOTO_KEYS if key in entry), None)
        boxes = entry.get("annotations", entry.get("annotation"))
        if not isinstance(photo, str) or not isinstance(boxes, list):
            return None
        entries.setdefault(photo, []).extend(boxes)
    return entries


def _labels_of(boxes: list[Any], file: Path, photo: str, findings: Findings) -> PhotoLabels:
    place = partial("{}, {}, box {}".format, file, photo)
    shapes = []
    for number, entry in enumerate(boxes, 1):
        try:
            x, y, width, height = (float(entry["coordinates"][key]) for key in ("x", "y", "width", "height"))
            if entry["label"] is None or not (name := clean_name(str(entry["label"]))):
                raise ValueError("it has no label")
        except SHAPE_ERRORS as error:
            findings.error(bad_shape_message(place(number), error))
        else:
            shapes.append(Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), at=number))
    return PhotoLabels(file, shapes, place)
