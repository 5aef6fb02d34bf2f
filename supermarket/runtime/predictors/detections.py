"""What a detector returns."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from supermarket.runtime.outputs.drawing import annotated


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes of one photo, best first, as ``x0, y0, x1, y1`` in the upright original's pixels.

    ``capped`` says that a limit on the number of boxes was reached, so weaker ones may be missing.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    class_names: tuple[str, ...]
    capped: bool = False

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self.scores), 4) or len(self.class_ids) != len(self.scores):
            raise ValueError("boxes, scores and class_ids differ in length")

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Detections({dict(self.counts())})"

    def select(self, which: np.ndarray) -> "Detections":
        return replace(self, boxes=self.boxes[which], scores=self.scores[which], class_ids=self.class_ids[which])

    @property
    def labels(self) -> list[str]:
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    def counts(self) -> Counter[str]:
        return Counter(self.labels)

    def drawn_on(self, image: np.ndarray, with_legend: bool = True) -> np.ndarray:
        """A copy of the BGR photo with these boxes, at a size that suits a screen."""
        return annotated(image, self.boxes, self.class_ids, self.class_names, self.scores, with_legend)

    def to_dict(self) -> dict[str, Any]:
        return {
            "boxes": self.boxes.astype(float).round(2).tolist(),
            "scores": self.scores.astype(float).round(5).tolist(),
            "labels": self.labels,
        }
