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
    """How many pixels have each value: ``(256,)`` int64 counts for one uint8 mask.

    For two masks of one size it gives ``(256, 256)`` counts, by the first one's value and the second's.
    """
    rows = [mask.reshape(1, -1) for mask in masks]
    channels = list(range(len(masks)))
    bins = [256] * len(masks)
    ranges = [0, 256] * len(masks)
    counts = np.zeros(bins, np.int64)
    for start in range(0, masks[0].size, _EXACT_COUNT):
        parts = [row[:, start : start + _EXACT_COUNT] for row in rows]
        found = cv2.calcHist(parts, channels, None, bins, ranges)
        counts += found.reshape(bins).astype(np.int64)
    return counts


def read_mask(record: Record, legend: MaskLegend) -> np.ndarray:
    """A photo's upright ``(height, width)`` uint8 class ids, where 255 is ignored.

    ``legend`` comes from ``settle_legend``. Raises ``UserError`` if the mask is unreadable or does not fit its photo.
    """
    values = _stored_values(record, legend.colours)
    if not legend.white_is_ignored:  # There are two classes, and white is the foreground.
        values = values > 0
    return values.astype(np.uint8)


def settle_legend(stated: MaskLegend, records: Sequence[Record], findings: Findings) -> MaskLegend:
    """The ``stated`` legend, with what it leaves unsaid decided from all of the dataset's masks.

    Each mask that cannot be read or does not fit the legend becomes an error in ``findings``.
    """

    def values_in(record: Record) -> set[int] | UserError:
        try:
            return _values_used(record, stated.colours)
        except UserError as error:
            return error

    masked = [record for record in records if record.mask]
    used: dict[Path | None, set[int]] = {}
    results = track(map_in_threads(values_in, masked), "Reading masks", len(masked))
    for record, found in zip(masked, results, strict=True):
        if isinstance(found, UserError):
            findings.error(str(found))
        else:
            used[record.mask] = found
    everywhere = set().union(*used.values())
    default_names = _TWO_CLASSES if everywhere <= {0, 1, IGNORE_VALUE} else SHELF_CLASSES
    names = stated.names or default_names
    white_may_be_foreground = len(names) == 2 and stated.white_is_ignored is None
    for path, values in used.items():
        unknown = values - {*range(len(names)), IGNORE_VALUE}
        if unknown:
            findings.error(
                f"{path} has the value {min(unknown)}, but the {len(names)} mask classes are 0 to {len(names) - 1} "
                "and 255 is ignored. List the classes in mask_names of data.yaml, or in classes.txt."
            )
        elif white_may_be_foreground and 1 in everywhere and IGNORE_VALUE in values and 1 not in values:
            findings.error(
                f"{path} has 255 but no 1, while other masks use 1, so its 255 could be foreground or ignored. "
                "Save its foreground as 1, or put 'ignore_value: 255' in data.yaml."
            )
    white_is_foreground = white_may_be_foreground and 1 not in everywhere
    return MaskLegend(names, white_is_ignored=not white_is_foreground, colours=stated.colours)


def _values_used(record: Record, colours: Colours) -> set[int]:
    """The values in a mask, remembered until its file changes, as a run opens its dataset several times."""
    state = os.stat(str(record.mask))
    version = (record.size_wh, colours, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    remembered = _VALUES_USED.get(record.mask)
    if remembered is None or remembered[0] != version:
        values = _stored_values(record, colours)
        used = np.flatnonzero(count_values(values)) if values.dtype == np.uint8 else np.unique(values)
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
            elif image.mode == "1":
                values = np.asarray(image.convert("L")) // 255
            else:
                # Of a palette image, this gives the indices and not the colours.
                values = np.asarray(image)
        except (OSError, SyntaxError) as error:
            raise UnreadableImageError(path) from error
    if image.size == record.size_wh:
        return values
    header = read_header(record.image)
    if image.size != header.stored_wh:
        width, height = record.size_wh
        raise UserError(f"{path} is {image.width}x{image.height}, but its photo {record.image} is {width}x{height}.")
    return header.pixels_upright(values)


def _ids_of_colours(pixels: np.ndarray, colours: Colours, path: Path) -> np.ndarray:
    values = np.zeros(pixels.shape[:2], np.uint8)
    known = np.zeros(pixels.shape[:2], bool)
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
