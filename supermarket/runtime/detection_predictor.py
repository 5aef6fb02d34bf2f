"""From a photo to boxes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.names import clean_name
from supermarket.runtime.decoding import Candidates, Protocol, select
from supermarket.runtime.detections import Detections
from supermarket.runtime.predictor import Photo, Predictor
from supermarket.runtime.seams import join_tiles
from supermarket.runtime.views import View

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class DetectionPredictor(Predictor[Detections]):
    """Finds products in a photo. With ``tta``, a mirrored pass adds its candidates to the plain one's.

    ``network`` takes a batch of RGB bytes, and decodes each image's rows that could pass the protocol.
    """

    network: Callable[[np.ndarray, Protocol], list[Candidates]]
    protocol: Protocol
    classes: tuple[str, ...] | None = None

    def __call__(self, image: Photo) -> Detections:
        detections = super().__call__(image)
        if detections.capped:
            logger.warning("The cap of %d boxes was reached; raise max_boxes or conf.", self.protocol.max_boxes)
        return detections

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.classes or ():
            if name not in self.class_names:
                raise UserError(f"The model has no class {name!r}.{did_you_mean(name, self.class_names)}")

    def with_settings(self, classes: str | Sequence[str] | None = None, **settings: Any) -> "DetectionPredictor":
        own = {name: settings.pop(name, None) for name in Protocol.SETTINGS}
        protocol = replace(self.protocol, **{name: value for name, value in own.items() if value is not None})
        names = [classes] if isinstance(classes, str) else classes
        kept = self.classes if names is None else tuple(map(clean_name, names))
        return replace(super().with_settings(**settings), protocol=protocol, classes=kept)

    def infer(self, pixels: np.ndarray) -> list[Candidates]:
        return self.network(pixels, self.protocol)

    def merge(self, size_wh: tuple[int, int], outputs: Iterator[tuple[View, Candidates]]) -> Detections:
        tiles = {}
        for window, passes in groupby(outputs, key=lambda output: output[0].window):
            views, parts = zip(*((view, _unmirrored(view, part)) for view, part in passes), strict=True)
            joined = parts[0] if len(parts) == 1 else Candidates(*map(np.vstack, zip(*parts, strict=True)))
            tiles[window] = found = select(joined, views[0].letterbox, self.protocol, self.class_names)
        if len(tiles) > 1:
            found = join_tiles(size_wh, list(tiles), list(tiles.values()), self.protocol)
        if self.classes is None:
            return found
        # After NMS, or a look-alike that is not asked for would be counted as one that is.
        return found.select(np.isin(found.class_ids, [self.class_names.index(name) for name in self.classes]))


def _unmirrored(view: View, candidates: Candidates) -> Candidates:
    if not view.mirrored:
        return candidates
    boxes = candidates.boxes.copy()
    boxes[:, [0, 2]] = view.letterbox.padded_wh[0] - boxes[:, [2, 0]]
    return Candidates(boxes, candidates.scores)
