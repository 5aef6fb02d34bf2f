"""From a photo to boxes."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from supermarket.runtime.decoding import Candidates, Protocol, select
from supermarket.runtime.detections import Detections
from supermarket.runtime.predictor import Photo, Predictor
from supermarket.runtime.views import View, Window

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class DetectionPredictor(Predictor[Detections]):
    """Finds products in a photo. With ``tta``, a mirrored pass adds its candidates to the plain one's.

    ``network`` takes a batch of RGB bytes, and decodes each image's rows that could pass the protocol.
    """

    network: Callable[[np.ndarray, Protocol], list[Candidates]]
    protocol: Protocol

    def __call__(self, image: Photo) -> Detections:
        detections = super().__call__(image)
        if detections.capped:
            logger.warning("The cap of %d boxes was reached; raise max_boxes or conf.", self.protocol.max_boxes)
        return detections

    def with_settings(self, **settings: Any) -> "DetectionPredictor":
        own = {field.name: settings.pop(field.name, None) for field in fields(Protocol)}
        protocol = replace(self.protocol, **{name: value for name, value in own.items() if value is not None})
        return replace(super().with_settings(**settings), protocol=protocol)

    def windows(self, size_wh: tuple[int, int]) -> list[Window]:
        return [(0, 0, *size_wh)]

    def infer(self, pixels: np.ndarray) -> list[Candidates]:
        return self.network(pixels, self.protocol)

    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, Candidates]]) -> Detections:
        views, found = zip(*((view, _unmirrored(view, candidates)) for view, candidates in outputs), strict=True)
        joined = found[0] if len(found) == 1 else Candidates(*map(np.vstack, zip(*found, strict=True)))
        return select(joined, views[0].letterbox, self.protocol, self.class_names)


def _unmirrored(view: View, candidates: Candidates) -> Candidates:
    if not view.mirrored:
        return candidates
    boxes = candidates.boxes.copy()
    boxes[:, [0, 2]] = view.letterbox.padded_wh[0] - boxes[:, [2, 0]]
    return Candidates(boxes, candidates.scores)
