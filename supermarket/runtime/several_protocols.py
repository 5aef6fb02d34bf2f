"""A detector's boxes under several protocols, from one pass of its network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, cast

from supermarket.runtime.decoding import Protocol
from supermarket.runtime.detection_predictor import DetectionPredictor
from supermarket.runtime.detections import Detections
from supermarket.runtime.predictor import Photo, Prepared
from supermarket.runtime.views import View


def map_under(
    predictor: DetectionPredictor, protocols: Sequence[Protocol], images: Iterable[Photo]
) -> Iterator[list[Detections]]:
    """For each photo, what ``predictor`` would give under each of ``protocols``."""
    # The candidates of the lowest threshold include those of the others.
    lowest = min(protocols, key=lambda protocol: protocol.conf)
    shared = _SharedPass(**_settings(predictor, lowest), protocols=protocols)
    return cast(Iterator[list[Detections]], shared.map(images))


@dataclass(kw_only=True)
class _SharedPass(DetectionPredictor):
    protocols: Sequence[Protocol]

    def finish(self, photo: Prepared, outputs: Iterator[tuple[View, Any]]) -> Any:
        kept = list(outputs)
        predictors = [DetectionPredictor(**_settings(self, protocol)) for protocol in self.protocols]
        tiling = self.automatic_tiling(photo)
        if tiles := tiling and predictors[0].choose_tiles(photo, tiling, kept):
            return [predictor.result_in(tiles) for predictor in predictors]
        return [predictor.merge(photo.size_wh, iter(kept)) for predictor in predictors]


def _settings(predictor: DetectionPredictor, protocol: Protocol) -> dict[str, Any]:
    return {field.name: getattr(predictor, field.name) for field in fields(DetectionPredictor)} | {"protocol": protocol}
