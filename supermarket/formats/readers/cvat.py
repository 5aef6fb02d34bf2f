"""CVAT's own XML, "CVAT for images", of a job, a task or a whole project."""

import re
from collections import defaultdict
from functools import partial
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from typing_extensions import override

from supermarket.errors import UserError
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
from supermarket.formats.readers.common.text_files import read_xml
from supermarket.formats.shapes import Shape, box_shape, ellipse, encode_pixels, outlined_shape, turned

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("polyline", "points", "skeleton")


class CvatReader(ListingReader):
    """Reads CVAT's ``annotations.xml``. A project's subsets are the splits, where their names say so."""

    format = "CVAT XML"
    suffix = ".xml"
    lists_classes = True

    @classmethod
    @override
    def recognises(cls, file: Path, ends: str) -> bool:
        return bool(re.match(r"(<[?!][^>]*>\s*)*<annotations[\s>]", ends))

    @override
    def parse(self, file: Path) -> list[Listing]:
        root = read_xml(file, COCO_FILE_MB)
        if root.find("track") is not None:
            raise UserError(f"{file} is in the format 'CVAT for video'. Export it as 'CVAT for images' instead.")
        subsets = defaultdict(list)
        for image in root.findall("image"):
            subsets[image.get("subset", "")].append(image)
        labels_by_subset = {
            subset: [self._labels_of(image, file) for image in images] for subset, images in subsets.items()
        }
        listed = [
            clean_name(label.findtext("name", ""))
            for label in root.findall("meta/*/labels/label")
            if label.findtext("type") not in ("tag", *_WITHOUT_AREA)
        ]
        drawn = drawn_names(chain.from_iterable(labels_by_subset.values()))
        class_names = list(dict.fromkeys([*filter(None, listed), *drawn]))
        listings = []
        for subset, images in subsets.items():
            photo_names = [image.get("name", "") for image in images]
            listings.append(Listing(file, class_names, photo_names, labels_by_subset[subset].copy, subset))
        return listings

    def _labels_of(self, image: Element, file: Path) -> PhotoLabels:
        where = f"{file}, {image.get('name')}"
        size_wh = stated_size(image.get("width"), image.get("height"), where)
        place = partial("{}, shape {}".format, where)
        layered = []
        for number, element in enumerate(image, 1):
            if element.tag in _WITH_AREA:
                try:
                    z_order = int(element.get("z_order", 0))
                    layered.append((z_order, _shape_of(element, size_wh, number)))
                except SHAPE_ERRORS as error:
                    self.findings.error(bad_shape_message(place(number), error))
            elif element.tag in _WITHOUT_AREA:
                self.findings.note(WITHOUT_AREA, partial(place, number))
            else:
                self.findings.note("tags and cuboids passed over", partial(place, number))
        layered.sort(key=lambda entry: entry[0])
        return PhotoLabels(file, [shape for _, shape in layered], place, size_wh)


def _shape_of(element: Element, size_wh: tuple[int, int], number: int) -> Shape:
    fields = element.attrib
    name = clean_name(fields["label"])
    degrees = float(fields.get("rotation", 0))
    if not name:
        raise ValueError("it has no label")
    if element.tag == "box":
        x0, y0, x1, y1 = (float(fields[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        return box_shape(name, (x0, y0, x1, y1), degrees, number)
    if element.tag == "ellipse":
        x, y, radius_x, radius_y = (float(fields[key]) for key in ("cx", "cy", "rx", "ry"))
        upright = ellipse((x, y), (radius_x, radius_y))
        return outlined_shape(name, turned(upright, degrees, pivot=(x, y)), number)
    if element.tag == "mask":
        return outlined_shape(name, encode_pixels(_mask_of(fields, size_wh)), number)
    pairs = [point.split(",") for point in fields["points"].split(";")]
    points = [[float(x), float(y)] for x, y in pairs]
    return outlined_shape(name, np.array(points), number)


def _mask_of(fields: dict[str, str], size_wh: tuple[int, int]) -> np.ndarray:
    """A mask's ``(height, width)`` bool pixels, at the photo's size.

    Its ``rle`` counts pixels that are off and on in turn, row by row, within the mask's own box.
    """
    left, top, width, height = (int(float(fields[key])) for key in ("left", "top", "width", "height"))
    runs = [int(run) for run in fields["rle"].split(",")]
    if not 0 < size_wh[0] * size_wh[1] <= MAX_PIXELS:
        raise ValueError("a mask needs its image's width and height")
    if min(left, top, *runs) < 0 or sum(runs) != width * height or width * height > MAX_PIXELS:
        raise ValueError("its run lengths do not fill its box")
    is_on = np.arange(len(runs)) % 2 == 1
    patch = np.repeat(is_on, runs).reshape(height, width)
    pixels = np.zeros(size_wh[::-1], bool)
    window = pixels[top : top + height, left : left + width]
    window[:] = patch[: window.shape[0], : window.shape[1]]
    return pixels
