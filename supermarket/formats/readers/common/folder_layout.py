"""What lies in a folder of photos and per-photo label files, and which belong together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import split_named, walk
from supermarket.formats.readers.common.photo_search import bare_stem

_PHOTO_FOLDERS = {"images", "image", "img", "imgs", "img_dir", "jpegimages", "photos"}
MASK_FOLDERS = {"masks", "mask", "annotations", "ann_dir", "labels", "segmentationclass"}
ROLE_FOLDERS = {*_PHOTO_FOLDERS, *MASK_FOLDERS, "xml", "xmls", "json", "jsons"}
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt", "obj.names", "classes.names", "_darknet.labels")
_LABEL_SUFFIXES = (".xml", ".json", ".txt")


@dataclass
class FolderLayout:
    """The files below a dataset's ``root``, sorted into kinds by their names and folders. No file is opened.

    ``class_lists`` are files such as ``classes.txt``, ``image_sets`` are VOC's lists of each subset's photos, and
    ``drawings`` are pictures of the labels that an exporter drew.
    """

    root: Path
    photos: list[Path] = field(default_factory=list)
    label_files: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    class_lists: list[Path] = field(default_factory=list)
    image_sets: list[Path] = field(default_factory=list)
    drawings: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, path: Path) -> "FolderLayout":
        """The layout around ``path``: a dataset's folder, its folder of photos or of label files, or one label file."""
        folder = path if path.is_dir() else path.parent
        layout = cls(folder.parent if folder.name.lower() in ROLE_FOLDERS else folder)
        if path.is_dir():
            layout._scan(path)
        else:
            layout.label_files = [path]
            layout.photos = _images_in(folder)
        if not layout.photos:
            layout._scan_beside(folder, _PHOTO_FOLDERS)
            layout.photos = layout.photos or _images_in(folder.parent)
        elif not layout.label_files and not layout.masks and folder.name.lower() in _PHOTO_FOLDERS:
            layout._scan_beside(folder, ROLE_FOLDERS - _PHOTO_FOLDERS)
        layout.class_lists += [layout.root / name for name in _CLASS_LISTS if (layout.root / name).is_file()]
        layout.class_lists = list(dict.fromkeys(layout.class_lists))
        return layout

    def _scan_beside(self, folder: Path, names: set[str]) -> None:
        for sibling in sorted(folder.parent.iterdir()):
            if sibling.name.lower() in names and sibling != folder and sibling.is_dir():
                self.root = folder.parent
                self._scan(sibling)

    def _scan(self, top: Path) -> None:
        for folder, names in walk(top):
            roles = [part.lower() for part in folder.relative_to(self.root).parts]
            # VOC and labelme's exporters draw pictures that are neither photos nor class masks.
            if any("visualization" in role or role == "segmentationobject" for role in roles):
                self.drawings += [folder / name for name in names]
                continue
            # A folder named `annotations` may also be where someone keeps photos with their label files.
            has_label_files = any(name.lower().endswith((".xml", ".json")) for name in names)
            holds_masks = not MASK_FOLDERS.isdisjoint(roles) and not has_label_files
            for name in names:
                lower = name.lower()
                if "imagesets" in roles:
                    self.image_sets.append(folder / name)
                elif lower in _CLASS_LISTS:
                    self.class_lists.append(folder / name)
                elif lower.endswith(_LABEL_SUFFIXES):
                    self.label_files.append(folder / name)
                elif holds_masks and lower.endswith(".png"):
                    self.masks.append(folder / name)
                elif is_image_name(name):
                    self.photos.append(folder / name)

    @property
    def has_labelled_photo(self) -> bool:
        """Whether any label file or mask has a photo's stem."""
        photo_stems = {photo.stem for photo in self.photos}
        return any(file.stem in photo_stems for file in self.label_files + self.masks)

    def split_by_folder(self, photo: Path) -> str | None:
        """The split that the innermost folder with such a name puts a photo in, or ``None``."""
        return _split_of_folder(photo.parent, self.root)


class PhotoFinder:
    """Finds among ``photos`` those that a label file or mask may belong to, by its stem."""

    def __init__(self, photos: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_place: dict[tuple[object, str], list[Path]] = defaultdict(list)
        self._folders: set[Path] = set()
        for photo in photos:
            self._folders.add(photo.parent)
            self._by_stem[photo.stem].append(photo)
            self._by_place[_without_roles(photo.parent), photo.stem].append(photo)

    def nearest(self, file: Path) -> list[Path]:
        """The photos of a file's stem whose folder differs from the file's only in names like ``images``."""
        return self._by_place.get((_without_roles(file.parent), self._stem_of(file)), [])

    def anywhere(self, file: Path) -> list[Path]:
        """The photos of a file's stem in any folder.

        A label file that lies among photos is for one in or below its folder, and never for a namesake elsewhere.
        """
        photos = self._by_stem.get(self._stem_of(file), [])
        if file.parent in self._folders:
            return [photo for photo in photos if photo.is_relative_to(file.parent)]
        return photos

    def _stem_of(self, file: Path) -> str:
        """The stem of a file's photo. Label Studio names a label file after its own copy, which has a prefix."""
        return file.stem if file.stem in self._by_stem else bare_stem(file.name)


def _images_in(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if is_image_name(file.name)]


@cache
def _without_roles(folder: Path) -> tuple[str, ...]:
    return tuple(part for part in folder.parts if part.lower() not in ROLE_FOLDERS)


@cache
def _split_of_folder(folder: Path, root: Path) -> str | None:
    names = [root.name]
    if folder.is_relative_to(root):
        names += folder.relative_to(root).parts
    for name in reversed(names):
        if split := split_named(name):
            return split
    return None
