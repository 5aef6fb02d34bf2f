"""Datasets, transforms and samplers. Importing this registers them."""

from supermarket.datasets.collate import collate_detection, collate_segmentation
from supermarket.datasets.detection import DetectionDataset
from supermarket.datasets.samplers import EvenBatchSampler, SameShapeBatchSampler, SeededSampler
from supermarket.datasets.segmentation import SupermarketDataset
from supermarket.datasets.transforms import MixUp, Mosaic, RandomAffine, RandomFlip, RandomHSV

__all__ = [
    "DetectionDataset",
    "EvenBatchSampler",
    "MixUp",
    "Mosaic",
    "RandomAffine",
    "RandomFlip",
    "RandomHSV",
    "SameShapeBatchSampler",
    "SeededSampler",
    "SupermarketDataset",
    "collate_detection",
    "collate_segmentation",
]
