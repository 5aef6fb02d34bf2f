"""The Runner's hooks. Importing this registers them."""

from supermarket.engine.hooks.checkpointing import SafeCheckpointHook
from supermarket.engine.hooks.ema import AdaptiveEMAHook
from supermarket.engine.hooks.mosaic import CloseMosaicHook
from supermarket.engine.hooks.new_products import NewProductsReportHook
from supermarket.engine.hooks.pictures import PicturesHook
from supermarket.engine.hooks.reporting import ReportHook, RunFolderHook
from supermarket.engine.hooks.run_state import RunStateHook
from supermarket.engine.hooks.seeding import EpochSeedHook
from supermarket.engine.hooks.start import AutoAnchorHook, ClassWeightHook, DenseGradientHook, StartingWeightsHook
from supermarket.engine.hooks.stopping import FiniteLossHook, ResumableEarlyStoppingHook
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
    "PicturesHook",
    "ReportHook",
    "ResumableEarlyStoppingHook",
    "RunFolderHook",
    "RunStateHook",
    "SafeCheckpointHook",
    "StartingWeightsHook",
    "TrackingHook",
]
