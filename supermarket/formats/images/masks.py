"""Single-channel PNG masks, whose values are class ids."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.pillow_files import load_pixels
from supermarket.formats.images.reading import UnreadableImageError, open_encoded, open_image, read_header
from supermarket.formats.records import Record
from supermarket.formats.shapes import BACKGROUND, IGNORE_VALUE
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

Colours = tuple[tuple[int, ...], ...]
SHELF_CLASSES = ("goods", "shelf", "gap", "hand")
_TWO_CLASSES = (BACKGROUND, "foreground")
# Pascal VOC draws this colour around objects, on pixels that belong to no class.
_VOID_COLOUR = (224, 224, 192)
# OpenCV's histograms are float32, which counts exactly up to here.
_EXACT_COUNT = 2**24
_VALUES_USED: dict[Path | None, tuple[object, set[int]]] = {}


class MaskLegend(NamedTuple):
    """What mask values mean. ``white_is_ignored`` is ``None`` until the dataset says so or its masks show it.

    ``colours`` gives the RGB colour of each class, where the dataset lists them.
    """

    names: tuple[str, ...] = ()
    white_is_ignored: bool | None = None
    colours: Colours = ()


def count_values(*masks: np.ndarray) -> np.ndarray:
    """Pixels by value in one mask or, with an axis for each, by pair of values in two."""
    rows, counts = [mask.reshape(1, -1) for mask in masks], np.zeros([256] * len(masks), np.int64)
    for start in range(0, masks[0].size, _EXACT_COUNT):
        parts = [row[:, start : start + _EXACT_COUNT] for row in rows]
        found = cv2.calcHist(parts, list(range(len(masks))), None, list(counts.shape), [0, 256] * len(masks))
        counts += found.reshape(counts.shape).astype(np.int64)
    return counts


def read_mask(record: Record, legend: MaskLegend) -> np.ndarray:
    """The photo's class ids, upright, under a legend from ``settle_legend``. 255 is "ignore"."""
    values = _stored_values(record, legend.colours)
    return (values if legend.white_is_ignored else values > 0).astype(np.uint8)


def settle_legend(stated: MaskLegend, records: Sequence[Record], findings: Findings) -> MaskLegend:
    """Check every mask of a dataset, and decide from all of them what the dataset leaves unsaid."""

    def values_in(record: Record) -> set[int] | UserError:
        try:
            return _values_used(record, stated.colours)
        except UserError as error:
            return error

    masked = [record for record in records if record.mask]
    used: dict[Path | None, set[int]] = {}
    for record, found in zip(
        masked, track(map_in_threads(values_in, masked), "Reading masks", len(masked)), strict=True
    ):
        if isinstance(found, UserError):
            findings.error(str(found))
        else:
            used[record.mask] = found
    everywhere = set().union(*used.values())
    names = stated.names or (_TWO_CLASSES if everywhere <= {0, 1, IGNORE_VALUE} else SHELF_CLASSES)
    unsure = len(names) == 2 and stated.white_is_ignored is None
    for path, values in used.items():
        unknown = values - {*range(len(names)), IGNORE_VALUE}
        if unknown:
            findings.error(
                f"{path} has the value {min(unknown)}, but the {len(names)} mask classes are 0 to {len(names) - 1} "
                "and 255 is ignored. List the classes in mask_names of data.yaml, or in classes.txt."
            )
        elif unsure and 1 in everywhere and IGNORE_VALUE in values and 1 not in values:
            findings.error(
                f"{path} has 255 but no 1, while other masks use 1, so its 255 could be foreground or ignored. "
                "Save its foreground as 1, or put 'ignore_value: 255' in data.yaml."
            )
    return MaskLegend(names, not unsure or 1 in everywhere, stated.colours)


def _values_used(record: Record, colours: Colours) -> set[int]:
    """Remembered until the file changes, since a training run opens its dataset several times."""
    state = os.stat(str(record.mask))
    version = (record.size_wh, colours, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    if _VALUES_USED.get(record.mask, (None,))[0] != version:
        values = _stored_values(record, colours)
        used = count_values(values).nonzero()[0] if values.dtype == np.uint8 else np.unique(values)
        _VALUES_USED[record.mask] = version, set(used.tolist())
    return _VALUES_USED[record.mask][1]


def _stored_values(record: Record, colours: Colours) -> np.ndarray:
    path = record.mask
    assert path is not None
    with open_encoded(path) as file:
        image = open_image(file, path)
        in_colour = len(image.getbands()) > 1
        if in_colour and not colours:
            raise UserError(
                f"{path} is in {image.mode}, but a mask must be a single-channel or palette PNG of class ids, "
                "unless a labelmap.txt gives each class's colour."
            )
        try:
            load_pixels(image)
            if in_colour:
                values = _ids_of_colours(np.asarray(image.convert("RGB")), colours, path)
            else:
                # Of a palette image, this gives the indices and not the colours.
                values = np.asarray(image.convert("L")) // 255 if image.mode == "1" else np.asarray(image)
        except (OSError, SyntaxError) as error:
            raise UnreadableImageError(path) from error
    if image.size == record.size_wh:
        return values
    header = read_header(record.image)
    if image.size != header.stored_wh:
        raise UserError(
            "{} is {}x{}, but its photo {} is {}x{}.".format(path, *image.size, record.image, *record.size_wh)
        )
    return header.pixels_upright(values)


def _ids_of_colours(pixels: np.ndarray, colours: Colours, path: Path) -> np.ndarray:
    values, known = np.zeros(pixels.shape[:2], np.uint8), np.zeros(pixels.shape[:2], bool)
    for value, colour in [(IGNORE_VALUE, _VOID_COLOUR), *enumerate(colours)]:
        matches = cv2.inRange(pixels, np.array(colour), np.array(colour)) > 0
        if colours.count(colour) > 1 and matches.any():
            raise UserError(f"{path} has the colour {colour}, which labelmap.txt gives to several classes.")
        values[matches] = value
        known |= matches
    if not known.all():
        colour = tuple(pixels.reshape(-1, 3)[known.argmin()].tolist())
        raise UserError(f"{path} has the colour {colour}, which labelmap.txt does not list.")
    return values
