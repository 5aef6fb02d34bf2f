"""The detector, the segmentor and their parts. Importing this registers them."""

from supermarket.models.assigner import AnchorAssigner
from supermarket.models.decode_heads import SkipFCNHead, UNetHead
from supermarket.models.detector import YOLOv5Detector
from supermarket.models.head import YOLOv5Head
from supermarket.models.layer_table import YOLOv5Backbone, YOLOv5Neck
from supermarket.models.losses import BCELoss, CIoULoss, EIoULoss, FocalLoss
from supermarket.models.preprocessor import ImagePreprocessor
from supermarket.models.segmentor import Segmentor
from supermarket.models.unet_encoder import UNetEncoder

__all__ = [
    "AnchorAssigner",
    "BCELoss",
    "CIoULoss",
    "EIoULoss",
    "FocalLoss",
    "ImagePreprocessor",
    "Segmentor",
    "SkipFCNHead",
    "UNetEncoder",
    "UNetHead",
    "YOLOv5Backbone",
    "YOLOv5Detector",
    "YOLOv5Head",
    "YOLOv5Neck",
]
