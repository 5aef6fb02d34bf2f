"""The detectors, the segmentors and their parts. Importing this registers them."""

from supermarket.models.backbones.unet_encoder import UNetEncoder
from supermarket.models.backbones.yolov5 import YOLOv5Backbone
from supermarket.models.detectors.mmdet import MMDetDetector
from supermarket.models.detectors.yolov5 import YOLOv5Detector
from supermarket.models.heads.assigner import AnchorAssigner
from supermarket.models.heads.base import BoxHead
from supermarket.models.heads.decode_heads import SkipFCNHead, UNetHead
from supermarket.models.heads.yolov5 import YOLOv5Head
from supermarket.models.losses.detection import BCELoss, CIoULoss, EIoULoss, FocalLoss
from supermarket.models.necks.yolov5 import YOLOv5Neck
from supermarket.models.network import Network
from supermarket.models.preprocessor import ImagePreprocessor
from supermarket.models.segmentors.mmseg import MMSegSegmentor
from supermarket.models.segmentors.segmentor import Segmentor

__all__ = [
    "AnchorAssigner",
    "BCELoss",
    "BoxHead",
    "CIoULoss",
    "EIoULoss",
    "FocalLoss",
    "ImagePreprocessor",
    "MMDetDetector",
    "MMSegSegmentor",
    "Network",
    "Segmentor",
    "SkipFCNHead",
    "UNetEncoder",
    "UNetHead",
    "YOLOv5Backbone",
    "YOLOv5Detector",
    "YOLOv5Head",
    "YOLOv5Neck",
]
