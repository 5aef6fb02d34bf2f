"""What a detector returns."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.formats.images.reading import encode_image, read_header
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.shapes import Shape
from supermarket.runtime.outputs.drawing import annotated
from supermarket.runtime.predictors.photos import pixels_of
from supermarket.runtime.predictors.result import CROPS, LABELS, Prediction, ResultFile


@dataclass(frozen=True, eq=False)
class Detections(Prediction):
    """The boxes of one photo, best first.

    ``boxes`` is ``(n, 4)`` float32 ``x0, y0, x1, y1`` in the upright photo's pixels. ``scores`` is ``(n,)``, from 0 to
    1, and ``class_ids`` is ``(n,)`` indices into ``class_names``. ``capped`` says that a limit on the number of boxes
    was reached, so weaker ones may be missing.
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
        """The boxes that an ``(n,)`` boolean mask, or an array of indices, picks. They keep their photo."""
        chosen = replace(self, boxes=self.boxes[which], scores=self.scores[which], class_ids=self.class_ids[which])
        return chosen.with_photo(self._photo) if self._photo else chosen

    @property
    def labels(self) -> list[str]:
        """The class name of each box."""
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    def counts(self) -> Counter[str]:
        """The number of boxes by class name."""
        return Counter(self.labels)

    @override
    def drawn_on(self, image: np.ndarray, with_legend: bool = True) -> np.ndarray:
        return annotated(image, self.boxes, self.class_ids, self.class_names, self.scores, with_legend)

    @override
    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            "boxes": self.boxes.astype(float).round(2).tolist(),
            "scores": self.scores.astype(float).round(5).tolist(),
            "labels": self.labels,
        }
        if self.capped:
            values["capped"] = True
        return values

    @property
    @override
    def object_count(self) -> int:
        return len(self)

    @property
    @override
    def warning(self) -> str | None:
        return "reached the cap on boxes; raise --max-boxes or --conf" if self.capped else None

    @override
    def files_for(self, folder: str, image: Path | np.ndarray) -> Iterable[ResultFile]:
        if folder == LABELS:
            return [self._yolo_labels(image)]
        if folder == CROPS:
            return self._crops(pixels_of(image))
        return ()

    def _yolo_labels(self, image: Path | np.ndarray) -> ResultFile:
        size_wh = read_header(image).upright_wh if isinstance(image, Path) else image.shape[1::-1]
        rows = [
            format_row(class_id, Shape("", box), size_wh)
            for class_id, box in zip(self.class_ids.tolist(), self.boxes.tolist(), strict=True)
        ]
        return ResultFile(".txt", "".join(rows).encode())

    def _crops(self, image: np.ndarray) -> Iterator[ResultFile]:
        corners = np.hstack([np.floor(self.boxes[:, :2]), np.ceil(self.boxes[:, 2:])]).astype(int).tolist()
        for number, (x0, y0, x1, y1) in enumerate(corners):
            crop = encode_image(image[y0:y1, x0:x1], ".jpg")
            yield ResultFile(f"_{number}.jpg", crop, class_id=int(self.class_ids[number]))
