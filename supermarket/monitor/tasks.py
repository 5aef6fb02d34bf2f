"""All that the monitor does differently for a detector and for a segmentor."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Generic

import cv2
import numpy as np
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.formats.shapes import BACKGROUND, BACKGROUND_NAME, Shape, outlined_shape
from supermarket.monitor.signals import ModelSignals, sampled_rows
from supermarket.runtime import DetectionPredictor, Detections, Segmentation
from supermarket.runtime.predictors.base import Predictor, Result

# Unfamiliar products show mostly in boxes too weak to be counted, so a detector is asked for those too.
MIN_SCORE = 0.25
_COLUMN_STEP = 8
_MIN_OUTLINED_SHARE = 1e-4
_OUTLINE_TOLERANCE_PX = 1.0


class WatchedModel(ABC, Generic[Result]):
    """A ``predictor``, and how the monitor reads its results. ``WATCHED_MODELS`` has a subclass for each task."""

    # What messages call such a model.
    kind: ClassVar[str]
    # Whether its pre-labels are outlines, which labelImg cannot show.
    draws_outlines: ClassVar[bool]

    def __init__(self, predictor: Predictor[Result]) -> None:
        self.predictor = predictor

    @abstractmethod
    def measure(self, result: Result) -> ModelSignals:
        """The confidence and the mix of classes in the predictor's result for one frame."""

    @abstractmethod
    def prelabels(self, result: Result) -> list[Shape]:
        """That result as shapes for people to correct, in the frame's pixels and in drawing order."""


class WatchedDetector(WatchedModel[Detections]):
    """Counts the boxes that reach the bundle's own threshold.

    The confidence is the mean of all scores from ``MIN_SCORE`` up, each weighted by itself.
    """

    kind = "detector"
    draws_outlines = False

    def __init__(self, predictor: DetectionPredictor) -> None:
        self._conf = predictor.box_filter.conf
        super().__init__(predictor.with_settings(conf=min(self._conf, MIN_SCORE)))

    @override
    def measure(self, result: Detections) -> ModelSignals:
        scores = result.scores.tolist()
        confidence = sum(score * score for score in scores) / sum(scores) if scores else MIN_SCORE
        counted = result.class_ids[result.scores >= self._conf]
        return ModelSignals(confidence, np.bincount(counted, minlength=len(result.class_names)))

    @override
    def prelabels(self, result: Detections) -> list[Shape]:
        counted = result.select(result.scores >= self._conf)
        boxes = counted.boxes.round().tolist()
        return [Shape(name, tuple(box)) for name, box in zip(counted.labels, boxes, strict=True)]


class WatchedSegmentor(WatchedModel[Segmentation]):
    """Measures each class's share of a sample of the mask's pixels, and outlines the mask's areas."""

    kind = "segmentor"
    draws_outlines = True

    @override
    def measure(self, result: Segmentation) -> ModelSignals:
        sample = sampled_rows(result.mask)[:, ::_COLUMN_STEP].ravel()
        shares = np.bincount(sample, minlength=len(result.class_names)) / sample.size
        return ModelSignals(result.confidence or 0.0, shares)

    @override
    def prelabels(self, result: Segmentation) -> list[Shape]:
        outlines = []
        for class_id, name in enumerate(result.class_names):
            label = BACKGROUND_NAME if name == BACKGROUND else name
            pixels = (result.mask == class_id).view(np.uint8)
            contours, hierarchy = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
            for index, contour in enumerate(contours):
                is_hole = hierarchy[0, index, 3] >= 0
                area = cv2.contourArea(contour)
                if is_hole or area < _MIN_OUTLINED_SHARE * result.mask.size:
                    continue
                points = cv2.approxPolyDP(contour, _OUTLINE_TOLERANCE_PX, closed=True).reshape(-1, 2)
                if len(points) >= 3:
                    outlines.append((area, outlined_shape(label, points.astype(float))))
        # Larger ones go first, so that what lies within a hole is drawn over it.
        outlines.sort(key=lambda outline: outline[0], reverse=True)
        return [shape for _, shape in outlines]


WATCHED_MODELS: dict[str, type[WatchedModel[Any]]] = {"detection": WatchedDetector, "segmentation": WatchedSegmentor}


def watched_model(predictor: Predictor[Any], bundle: Path) -> WatchedModel[Any]:
    """Wrap the predictor of the folder ``bundle``. Raises ``UserError`` if the monitor does not know its task."""
    if predictor.task not in WATCHED_MODELS:
        known = " and ".join(WATCHED_MODELS)
        raise UserError(f"{bundle} is a bundle for {predictor.task}, and the monitor runs only those for {known}.")
    return WATCHED_MODELS[predictor.task](predictor)
