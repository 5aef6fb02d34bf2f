"""From a photo to boxes."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self, override

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.names import clean_name
from supermarket.runtime.predictors.base import Predictor, PreparedPhoto
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.predictors.photos import Photo, pixels_of
from supermarket.runtime.predictors.result import CROPS, LABELS
from supermarket.runtime.processing.selection import BoxFilter, Candidates, select
from supermarket.runtime.processing.tile_joining import join_tiles
from supermarket.runtime.processing.tile_search import FAINT_SCORE, Look, are_small, may_hide_products, search
from supermarket.runtime.processing.views import Tiling, View, Window

logger = logging.getLogger(__name__)


class Tiles(NamedTuple):
    """A BGR ``image``, and what the search for its tiles ``found`` in each chosen window under ``box_filter``."""

    image: np.ndarray
    found: dict[Window, Detections]
    box_filter: BoxFilter


@dataclass(kw_only=True)
class DetectionPredictor(Predictor[Detections]):
    """Finds the products in a photo. With ``tta``, a mirrored pass adds its candidates to the plain one's.

    Attributes:
        network: Takes a ``(batch, height, width, 3)`` uint8 RGB array and a box filter, and gives each image's
            candidates. It may leave out those that cannot pass the filter.
        box_filter: Which boxes are kept.
        classes: If set, only boxes of these classes are given.
        own_conf: The confidence that the model came with; by default, that of ``box_filter``. Automatic tiles are
            chosen at it, so that a photo gets the same tiles under any box filter.
        faint_boxes_mean_tiny_products: As its ``BoxDecoder`` says. Without that, only panoramas get automatic tiles.
    """

    task = "detection"
    optional_folders = (LABELS, CROPS)

    network: Callable[[np.ndarray, BoxFilter], list[Candidates]]
    box_filter: BoxFilter
    classes: tuple[str, ...] | None = None
    own_conf: float = math.nan
    faint_boxes_mean_tiny_products: bool = True

    @override
    def __call__(self, image: Photo) -> Detections:
        detections = super().__call__(image)
        if detections.capped:
            logger.warning("The cap of %d boxes was reached; raise max_boxes or conf.", self.box_filter.max_boxes)
        return detections

    def __post_init__(self) -> None:
        super().__post_init__()
        if math.isnan(self.own_conf):
            self.own_conf = self.box_filter.conf
        for name in self.classes or ():
            if name not in self.class_names:
                raise UserError(f"The model has no class {name!r}.{did_you_mean(name, self.class_names)}")

    def with_settings(self, classes: str | Sequence[str] | None = None, **settings: Any) -> Self:
        """A copy with the settings that are not ``None``: any predictor's, ``classes`` and those of ``BoxFilter``."""
        own = {name: settings.pop(name, None) for name in BoxFilter.SETTINGS}
        box_filter = replace(self.box_filter, **{name: value for name, value in own.items() if value is not None})
        if isinstance(classes, str):
            classes = [classes]
        kept = self.classes if classes is None else tuple(clean_name(name) for name in classes)
        return replace(super().with_settings(**settings), box_filter=box_filter, classes=kept)

    @override
    def automatic_tiling(self, photo: PreparedPhoto) -> Tiling | None:
        tiling = super().automatic_tiling(photo)
        if tiling and (tiling.is_panorama or self.faint_boxes_mean_tiny_products):
            return tiling
        return None

    @override
    def infer(self, pixels: np.ndarray) -> list[Candidates]:
        box_filter = with_faint_boxes(self.box_filter) if self.tile is None else self.box_filter
        return self.network(pixels, box_filter)

    @override
    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, Candidates]]) -> Detections:
        return self._joined(size_wh, self._found_by_window(outputs))

    @override
    def tile_if_needed(
        self, photo: PreparedPhoto, tiling: Tiling, outputs: list[tuple[View, Candidates]]
    ) -> Detections:
        tiles = self.choose_tiles(photo, tiling, outputs)
        return self.merge(photo.size_wh, iter(outputs)) if tiles is None else self.result_in(tiles)

    @override
    def summary(self, frames: int, objects: int) -> str:
        return f"Found {objects} boxes in {frames} photos or frames at confidence {self.box_filter.conf:.3f}"

    def choose_tiles(
        self, photo: PreparedPhoto, tiling: Tiling, outputs: list[tuple[View, Candidates]]
    ) -> Tiles | None:
        """The tiles that a photo needs, judging from its ``outputs`` as a whole, or ``None`` if it needs none.

        The choice does not depend on ``box_filter``.
        """
        view, candidates = outputs[0]
        scores = candidates.scores.max(axis=1)
        is_seen = scores >= FAINT_SCORE
        boxes = view.letterbox.boxes_to_original(candidates.boxes[is_seen])
        is_sure = scores[is_seen] >= self.own_conf
        network_input = view.letterbox.without_padding(next(iter(photo.pixels)))
        if not may_hide_products(tiling, boxes, is_sure, network_input):
            return None

        image = pixels_of(photo.source)
        found_by_tile: dict[int, dict[Window, Detections]] = {}
        own = BoxFilter(max(self.own_conf, FAINT_SCORE))
        # One copy of this predictor counts the sure boxes, and the other also sees the faint ones.
        counter = replace(self, box_filter=own, classes=None, tta=False)
        scout = replace(counter, box_filter=with_faint_boxes(own))

        def look_at(tile: int, outputs: Iterable[tuple[View, Candidates]]) -> Look:
            found = scout._found_by_window(outputs)
            found_by_tile[tile] = {window: part.select(part.scores >= own.conf) for window, part in found.items()}
            seen = np.vstack([part.boxes + np.tile(window[:2], 2) for window, part in found.items()])
            sure = counter._joined(photo.size_wh, found_by_tile[tile])
            return Look(tile, sure.boxes, seen[are_small(seen, tiling.zoom(tile))])

        whole = look_at(tiling.whole, outputs[:1])
        tile = search(tiling, whole, lambda tile, windows: look_at(tile, scout.outputs_of(image, windows)))
        return None if tile is None else Tiles(image, found_by_tile[tile], own)

    def result_in(self, tiles: Tiles) -> Detections:
        """A photo's boxes from its chosen tiles. The network runs again only for other settings than the search's."""
        size_wh = (tiles.image.shape[1], tiles.image.shape[0])
        if self.box_filter == tiles.box_filter and not self.tta:
            return self._joined(size_wh, tiles.found)
        return self.merge(size_wh, self.outputs_of(tiles.image, list(tiles.found)))

    def _found_by_window(self, outputs: Iterable[tuple[View, Candidates]]) -> dict[Window, Detections]:
        """Each window's boxes, in its own pixels."""
        found = {}
        for window, group in groupby(outputs, key=lambda output: output[0].window):
            passes = list(group)
            first_view, _ = passes[0]
            candidates = _stacked([_unmirrored(view, part) for view, part in passes])
            found[window] = select(candidates, first_view.letterbox, self.box_filter, self.class_names)
        return found

    def _joined(self, size_wh: tuple[int, int], tiles: dict[Window, Detections]) -> Detections:
        found = tiles.get((0, 0, *size_wh))
        if found is None:
            found = join_tiles(size_wh, list(tiles), list(tiles.values()), self.box_filter)
        if self.classes is None:
            return found
        # After NMS, or a look-alike that is not asked for would be counted as one that is.
        return found.select(np.isin(found.class_ids, [self.class_names.index(name) for name in self.classes]))


def with_faint_boxes(box_filter: BoxFilter) -> BoxFilter:
    """A copy of ``box_filter`` that also lets through the faint boxes by which tiles are chosen."""
    return replace(box_filter, conf=min(box_filter.conf, FAINT_SCORE))


def _stacked(parts: Sequence[Candidates]) -> Candidates:
    if len(parts) == 1:
        return parts[0]
    return Candidates(np.vstack([part.boxes for part in parts]), np.vstack([part.scores for part in parts]))


def _unmirrored(view: View, candidates: Candidates) -> Candidates:
    if not view.mirrored:
        return candidates
    boxes = candidates.boxes.copy()
    boxes[:, [0, 2]] = view.letterbox.padded_wh[0] - boxes[:, [2, 0]]
    return Candidates(boxes, candidates.scores)
