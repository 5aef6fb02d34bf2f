"""The classes of OpenMMLab that the models are made of.

The command line imports them without the rest of their model zoos. A host program gets ordinary, whole packages.
"""

from contextlib import nullcontext

from supermarket.compat.light_import import importing_only_what_is_named
from supermarket.support.imports import undoing_import_effects
from supermarket.support.process import is_command

_way_of_importing = importing_only_what_is_named() if is_command() else nullcontext()
with undoing_import_effects(), _way_of_importing:
    from mmcv.cnn import fuse_conv_bn
    from mmdet.models.backbones import ResNet as DetectionResNet
    from mmdet.models.detectors import BaseDetector
    from mmdet.models.losses.utils import weight_reduce_loss
    from mmdet.structures import DetDataSample
    from mmengine.model import BaseDataPreprocessor, BaseModule
    from mmseg.models.backbones import ResNet as SegmentationResNet
    from mmseg.models.decode_heads.decode_head import BaseDecodeHead
    from mmseg.models.losses.cross_entropy_loss import CrossEntropyLoss, cross_entropy
    from mmseg.models.segmentors import BaseSegmentor

__all__ = [
    "BaseDataPreprocessor",
    "BaseDecodeHead",
    "BaseDetector",
    "BaseModule",
    "BaseSegmentor",
    "CrossEntropyLoss",
    "DetDataSample",
    "DetectionResNet",
    "SegmentationResNet",
    "cross_entropy",
    "fuse_conv_bn",
    "weight_reduce_loss",
]
