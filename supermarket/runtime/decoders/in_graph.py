"""The decoder of a network that decodes its own boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from supermarket.runtime.decoders.base import BoxDecoder
from supermarket.runtime.processing.selection import Candidates


@dataclass(frozen=True)
class InGraphDecoder(BoxDecoder):
    """Takes ``(n, 4)`` boxes as ``x0, y0, x1, y1`` in the input's pixels, and their ``(n, classes)`` probabilities."""

    name = "in_graph"

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return ("boxes", "scores")

    @override
    def decode(self, outputs: Sequence[np.ndarray], min_score: float) -> Candidates:
        boxes, scores = outputs
        is_kept = scores.max(axis=1) >= min_score
        return Candidates(boxes[is_kept], scores[is_kept])
