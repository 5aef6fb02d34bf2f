"""The Runner's hooks. Importing this registers them."""

from supermarket.engine.hooks.averaging import AdaptiveEMAHook
from supermarket.engine.hooks.checkpointing import SafeCheckpointHook
from supermarket.engine.hooks.course import CloseMosaicHook, EpochSeedHook, FiniteLossHook, ResumableEarlyStoppingHook
from supermarket.engine.hooks.new_products import NewProductsReportHook
from supermarket.engine.hooks.reporting import ReportHook, RunFolderHook
from supermarket.engine.hooks.start import AutoAnchorHook, ClassWeightHook, DenseGradientHook, StartingWeightsHook
from supermarket.engine.hooks.tracking import TrackingHook

__all__ = [
    "AdaptiveEMAHook",
    "AutoAnchorHook",
    "ClassWeightHook",
    "CloseMosaicHook",
    "DenseGradientHook",
    "EpochSeedHook",
    "FiniteLossHook",
    "NewProductsReportHook",
    "ReportHook",
    "ResumableEarlyStoppingHook",
    "RunFolderHook",
    "SafeCheckpointHook",
    "StartingWeightsHook",
    "TrackingHook",
]
