"""The decoder of a network that decodes its own boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import override

from supermarket.runtime.decoders.base import BoxDecoder
from supermarket.runtime.processing.selection import Candidates


@dataclass(frozen=True)
class InGraphDecoder(BoxDecoder):
    """Takes ``(n, 4)`` boxes as ``x0, y0, x1, y1`` in the input's pixels, and their ``(n, classes)`` probabilities.

    With ``best_class_only``, a box keeps only its highest score, as in the head's own decoding in PyTorch.
    """

    name = "in_graph"
    decodes_in_graph = True

    best_class_only: bool = False

    @property
    @override
    def output_names(self) -> tuple[str, ...]:
        return ("boxes", "scores")

    @override
    def decode(self, outputs: Sequence[np.ndarray], min_score: float) -> Candidates:
        boxes, scores = outputs
        is_kept = scores.max(axis=1) >= min_score
        boxes = boxes[is_kept]
        scores = scores[is_kept]
        if self.best_class_only:
            is_best = np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
            scores = np.where(is_best, scores, 0)
        return Candidates(boxes, scores)
