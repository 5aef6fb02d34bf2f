"""Label Studio's own exports, JSON and JSON-MIN. Their coordinates are percentages of the photo."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.limits import COCO_FILE_MB, MAX_PIXELS
from supermarket.formats.names import clean_name
from supermarket.formats.readers.common.listing import Listing, ListingReader, drawn_names
from supermarket.formats.readers.common.photo_labels import (
    SHAPE_ERRORS,
    WITHOUT_AREA,
    PhotoLabels,
    bad_shape_message,
    stated_size,
)
from supermarket.formats.readers.common.text_files import read_json
from supermarket.formats.shapes import Shape, box_shape, ellipse, encode_pixels, outlined_shape, turned

Fields = dict[str, Any]
# The class of a region that was drawn with a tool that has no labels, as a project of one class may be set up.
_ONLY_CLASS = "object"
_SIZE_KEYS = ("original_width", "original_height")


class LabelStudioReader(ListingReader):
    """Reads the annotations that people submitted in Label Studio, and never a model's predictions or a draft."""

    format = "Label Studio"
    suffix = ".json"

    @classmethod
    @override
    def recognises(cls, file: Path, ends: str) -> bool:
        keys = r'"(from_name|file_upload|original_width|annotation_id|(rectangle|polygon|ellipse|brush)labels)"'
        return ends.startswith("[") and bool(re.search(keys, ends))

    @override
    def parse(self, file: Path) -> list[Listing]:
        tasks = read_json(file, COCO_FILE_MB)
        if not isinstance(tasks, list):
            raise UserError(f"{file} is not a Label Studio export: it is no list of tasks.")
        annotations_by_photo: dict[str, list[list[Fields]]] = defaultdict(list)
        for index, task in enumerate(tasks):
            try:
                if isinstance(task.get("data"), dict):
                    annotations_by_photo[_photo_among(task["data"])] += _annotations_of(task)
                else:
                    annotations_by_photo[_photo_among(task)] += _json_min_annotations_of(task)
            except SHAPE_ERRORS as error:
                raise UserError(f"{file}: entry {index + 1} is not a Label Studio task with a photo.") from error
        all_labels = [self._labels_of(annotations, file, photo) for photo, annotations in annotations_by_photo.items()]
        return [Listing(file, drawn_names(all_labels), list(annotations_by_photo), all_labels.copy)]

    def _labels_of(self, annotations: list[list[Fields]], file: Path, photo: str) -> PhotoLabels | None:
        """The labels in the last of a photo's annotations, or ``None`` if it has none."""
        if not annotations:
            return None
        *earlier, regions = annotations
        for _ in earlier:
            self.findings.note("further annotations of a photo passed over", partial(str, photo))
        sized: Fields = next((region for region in regions if region.get("original_width")), {})
        size_wh = stated_size(sized.get("original_width"), sized.get("original_height"), f"{file}, {photo}")
        place = partial("{}, {}, region {}".format, file, photo)
        shapes = []
        for number, region in enumerate(regions, 1):
            if not region.keys() & {"width", "radiusX", "points", "rle"}:
                self.findings.note("choices and other results passed over, having no area", partial(place, number))
            elif "keypointlabels" in region or ("width" in region and "height" not in region):
                self.findings.note(WITHOUT_AREA, partial(place, number))
            else:
                try:
                    name = self._class_of(region, place(number))
                    shapes.append(_shape_of(region, name, size_wh, number))
                except SHAPE_ERRORS as error:
                    self.findings.error(bad_shape_message(place(number), error))
        return PhotoLabels(file, shapes, place, size_wh, normalised=not all(size_wh))

    def _class_of(self, region: Fields, place: str) -> str:
        labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
        names = [name for label in labels if (name := clean_name(str(label)))]
        if not names:
            self.findings.note(f"regions without a label taken as '{_ONLY_CLASS}'", partial(str, place))
        elif len(set(names)) > 1:
            self.findings.note("regions with several labels, of which the first was taken", partial(str, place))
        return names[0] if names else _ONLY_CLASS


def _photo_among(data: Fields) -> str:
    """The path or URL of a task's photo. A project chooses its key, which is ``image`` in the templates."""
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str) and _names_photo(value):
            return value
    return data["image"]


def _names_photo(url: str) -> bool:
    """Whether a URL's path or its query ends in a photo's file name."""
    file_names = [re.split(r"[/\\]", unquote(piece))[-1] for piece in url.split("?")]
    return any(is_image_name(name) for name in file_names)


def _annotations_of(task: Fields) -> list[list[Fields]]:
    """The regions of each submitted annotation. The one to take is last: the ground truth, or else the newest."""
    stated = task.get("annotations") or task.get("completions") or ()
    submitted = [annotation for annotation in stated if not annotation.get("was_cancelled")]
    submitted.sort(key=lambda annotation: (bool(annotation.get("ground_truth")), str(annotation.get("updated_at", ""))))
    annotations = []
    for annotation in submitted:
        # Where the tool and the labels are separate controls, a region has a result for each, under one id.
        regions: dict[object, Fields] = defaultdict(dict)
        for index, result in enumerate(annotation.get("result") or ()):
            size = {key: result[key] for key in _SIZE_KEYS if key in result}
            value = result.get("value", {})
            place = [value.get(key) for key in ("x", "y", "points")]
            regions[result.get("id", index), str(place)].update(value, **size)
        annotations.append(list(regions.values()))
    return annotations


def _json_min_annotations_of(row: Fields) -> list[list[Fields]]:
    """As ``_annotations_of``, for JSON-MIN. A row is one annotation, with a list of regions for each control."""
    regions: dict[str, Fields] = defaultdict(dict)
    for control in row.values():
        if not isinstance(control, list):
            continue
        for value in control:
            if isinstance(value, dict):
                drawn = [value.get(key) for key in ("x", "y", "width", "height", "radiusX", "points", "rle")]
                regions[str(drawn)].update(value)
    is_submitted = (regions or row.get("annotation_id")) and not row.get("was_cancelled")
    return [list(regions.values())] if is_submitted else []


def _shape_of(region: Fields, name: str, size_wh: tuple[int, int], number: int) -> Shape:
    """A region's shape in pixels or, where the file does not give the photo's size, in fractions of it."""
    degrees = float(region.get("rotation") or 0)
    if not all(size_wh) and (degrees or "rle" in region):
        raise ValueError("it has no original_width and original_height")
    if "rle" in region:
        return outlined_shape(name, encode_pixels(_brush_pixels(region["rle"], size_wh)), number)
    scale = np.array(size_wh if all(size_wh) else (1, 1)) / 100
    if "points" in region:
        return outlined_shape(name, np.array(region["points"], np.float64).reshape(-1, 2) * scale, number)
    x, y = (scale * (float(region["x"]), float(region["y"]))).tolist()
    if "radiusX" in region:
        radii = scale * (float(region["radiusX"]), float(region["radiusY"]))
        return outlined_shape(name, turned(ellipse((x, y), radii), degrees, pivot=(x, y)), number)
    width, height = (scale * (float(region["width"]), float(region["height"]))).tolist()
    return box_shape(name, (x, y, x + width, y + height), degrees, number, pivot=(x, y))


def _brush_pixels(packed: list[int], size_wh: tuple[int, int]) -> np.ndarray:
    """The ``(height, width)`` bool pixels that a brush region paints.

    ``packed`` is an RGBA image in the bit stream of ``@thi.ng/rle-pack``. The stream starts with the number of values,
    their width in bits and four widths for run lengths. Each run then has a flag for "one value repeated", the choice
    of a width, its length less one, and its value or values.
    """
    bits = "".join(f"{byte:08b}" for byte in bytes(packed))
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("its brush strokes are cut short")
        return int(bits[position - count : position], 2)

    width, height = size_wh
    total = take(32)
    value_bits = take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("its brush strokes are not of the photo's size")
    painted = np.zeros(total, bool)
    start = 0
    while start < total:
        repeats = take(1)
        length_choice = take(2)
        length = take(length_bits[length_choice]) + 1
        if repeats:
            painted[start : start + length] = take(value_bits)
        else:
            painted[start : start + length] = [take(value_bits) for _ in range(length)]
        start += length
    alpha = painted[3::4]
    return alpha.reshape(height, width)
