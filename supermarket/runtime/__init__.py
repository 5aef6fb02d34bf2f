"""From a photo to boxes, around any back end. Nothing here imports torch."""

from supermarket.runtime.detections import Detections
from supermarket.runtime.predictor import DetectionPredictor

__all__ = ["DetectionPredictor", "Detections"]
