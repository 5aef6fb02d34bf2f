"""A detector's boxes under several box filters, from one pass of its network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

from typing_extensions import override

from supermarket.runtime.predictors.base import PreparedPhoto
from supermarket.runtime.predictors.detection import DetectionPredictor
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.predictors.photos import Photo
from supermarket.runtime.processing.selection import BoxFilter
from supermarket.runtime.processing.views import View


def map_under(
    predictor: DetectionPredictor, box_filters: Sequence[BoxFilter], images: Iterable[Photo]
) -> Iterator[list[Detections]]:
    """For each photo, what ``predictor`` would give under each of ``box_filters``."""
    # The candidates of the lowest threshold include those of the others.
    lowest = min(box_filters, key=lambda box_filter: box_filter.conf)
    shared = _SharedPass(**_settings(predictor, lowest), box_filters=box_filters)
    return cast(Iterator[list[Detections]], shared.map(images))


@dataclass(kw_only=True)
class _SharedPass(DetectionPredictor):
    """A detector whose result for a photo is a list: the boxes under each of ``box_filters``."""

    box_filters: Sequence[BoxFilter]

    @override
    def finish(self, photo: PreparedPhoto, outputs: Iterator[tuple[View, Any]]) -> Any:
        kept = list(outputs)
        predictors = [DetectionPredictor(**_settings(self, box_filter)) for box_filter in self.box_filters]
        tiling = self.automatic_tiling(photo)
        tiles = predictors[0].choose_tiles(photo, tiling, kept) if tiling else None
        if tiles:
            return [predictor.result_in(tiles) for predictor in predictors]
        return [predictor.merge(photo.size_wh, iter(kept)) for predictor in predictors]


def _settings(predictor: DetectionPredictor, box_filter: BoxFilter) -> dict[str, Any]:
    settings = {field.name: getattr(predictor, field.name) for field in fields(DetectionPredictor)}
    settings["box_filter"] = box_filter
    return settings
