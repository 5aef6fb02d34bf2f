"""Datasets, transforms and samplers. Importing this registers them."""

from supermarket.datasets.collate import collate_detection
from supermarket.datasets.detection import DetectionDataset
from supermarket.datasets.samplers import EvenBatchSampler, SameShapeBatchSampler, TicketSampler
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
    "TicketSampler",
    "collate_detection",
]
