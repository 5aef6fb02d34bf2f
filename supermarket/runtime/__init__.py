"""From a photo to a result, such as boxes or a mask, around any back end. Nothing here imports torch."""

from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.detection import DetectionPredictor
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.predictors.result import Prediction
from supermarket.runtime.predictors.segmentation import Segmentation, SegmentationPredictor

__all__ = ["DetectionPredictor", "Detections", "Prediction", "Predictor", "Segmentation", "SegmentationPredictor"]
