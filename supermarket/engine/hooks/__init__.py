"""The Runner's hooks. Importing this registers them."""

from supermarket.engine.hooks.averaging import WeightAverageHook
from supermarket.engine.hooks.checkpointing import SafeCheckpointHook
from supermarket.engine.hooks.course import CloseMosaicHook, EpochSeedHook, FiniteLossHook, PatienceHook
from supermarket.engine.hooks.new_products import OldAndNewHook
from supermarket.engine.hooks.reporting import ReportHook, RunFolderHook
from supermarket.engine.hooks.start import AutoAnchorHook, ClassWeightHook, DenseGradientHook, StartingWeightsHook
from supermarket.engine.hooks.tracking import TrackingHook

__all__ = [
    "AutoAnchorHook",
    "ClassWeightHook",
    "CloseMosaicHook",
    "DenseGradientHook",
    "EpochSeedHook",
    "FiniteLossHook",
    "OldAndNewHook",
    "PatienceHook",
    "ReportHook",
    "RunFolderHook",
    "SafeCheckpointHook",
    "StartingWeightsHook",
    "TrackingHook",
    "WeightAverageHook",
]
