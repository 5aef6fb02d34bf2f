"""Recognising a dataset's format from its path."""

from collections.abc import Collection, Sequence
from os import PathLike

from supermarket.errors import UserError
from supermarket.formats.coco import CocoReader, annotation_files
from supermarket.formats.paths import absolute
from supermarket.formats.records import Split
from supermarket.formats.yolo import YoloReader

_YAML_SUFFIXES = (".yaml", ".yml")


def open_dataset(location: str | PathLike[str]) -> YoloReader | CocoReader:
    if not str(location).strip():
        raise UserError("The dataset's path is empty. Give a YOLO data.yaml, a COCO JSON file or their folder.")
    path = absolute(location)
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist.")
    if path.is_dir():
        yamls = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _YAML_SUFFIXES)
        yamls = [file for file in yamls if file.stem in ("data", "dataset")] or yamls
        if len(yamls) > 1:
            raise UserError(f"{path} holds both {yamls[0].name} and {yamls[1].name}. Pass one of them as --data.")
        if yamls:
            return YoloReader(yamls[0])
        if annotation_files(path):
            return CocoReader(path)
    elif path.suffix.lower() in _YAML_SUFFIXES:
        return YoloReader(path)
    elif path.suffix.lower() == ".json":
        return CocoReader(path)
    raise UserError(f"{path} is not a dataset. Give a YOLO data.yaml, a COCO JSON file or a folder that holds one.")


def read_split(
    location: str | PathLike[str],
    split: str,
    class_names: Sequence[str] | None = None,
    leave_out: Collection[str] = (),
) -> Split:
    """One split, its labels indexing ``class_names`` (by default the dataset's), without the ``leave_out`` classes."""
    reader = open_dataset(location)
    photos = reader.read(split)
    if not photos.records:
        raise UserError(f"{photos.source}: the {split} split has no photos.")
    photos = photos.renumbered(class_names or reader.class_names, leave_out)
    if not photos.box_count:
        hint = " Label files sit where the last 'images' in a photo's path becomes 'labels'."
        raise UserError(
            f"{photos.source}: none of the {len(photos.records)} {split} photos has a box."
            + (hint if isinstance(reader, YoloReader) else "")
        )
    return photos
