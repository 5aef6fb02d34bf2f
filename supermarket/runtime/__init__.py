"""From a photo to boxes or a mask, around any back end. Nothing here imports torch."""

from supermarket.runtime.detection_predictor import DetectionPredictor
from supermarket.runtime.detections import Detections
from supermarket.runtime.segmentation import Segmentation, SegmentationPredictor

__all__ = ["DetectionPredictor", "Detections", "Segmentation", "SegmentationPredictor"]
