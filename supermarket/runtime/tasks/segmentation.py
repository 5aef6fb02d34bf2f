"""The task of giving each pixel a class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.segmentation import Segmentation, SegmentationPredictor
from supermarket.runtime.tasks.base import Agreement, RunNetwork, Task

_MIN_PIXELS_EQUAL = 0.997
_MIN_PIXELS_EQUAL_IN_INT8 = 0.98


class SemanticSegmentation(Task):
    """A segmentor's network gives ``(batch, classes, height, width)`` logits, at any stride."""

    name = "segmentation"
    model_kind = "segmentor"
    metric = "mIoU"
    evaluator = "supermarket.evaluation.evaluators.segmentation:SegmentationEvaluator"
    training = "supermarket.engine.tasks.segmentation:SegmentationTraining"

    @override
    def bundle_predictor(self, bundle: Bundle, run: RunNetwork, **settings: Any) -> SegmentationPredictor:
        return SegmentationPredictor(network=lambda pixels: run(pixels)[0], **settings)

    @override
    def agreement(self, found: Sequence[Segmentation], expected: Sequence[Segmentation], bundle: Bundle) -> Agreement:
        shares = [np.mean(ours.mask == theirs.mask) for ours, theirs in zip(found, expected, strict=True)]
        share = float(np.mean(shares))
        minimum = _MIN_PIXELS_EQUAL_IN_INT8 if bundle.weights_precision == INT8 else _MIN_PIXELS_EQUAL
        return Agreement({"pixels_equal": share}, {"pixels_equal": minimum}, f"{share:.2%} of pixels are equal")
