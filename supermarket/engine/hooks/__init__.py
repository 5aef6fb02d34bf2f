"""The Runner's hooks. Importing this registers them."""

from supermarket.engine.hooks.averaging import WeightAverageHook
from supermarket.engine.hooks.checkpointing import SafeCheckpointHook
from supermarket.engine.hooks.course import CloseMosaicHook, EpochSeedHook, FiniteLossHook, PatienceHook
from supermarket.engine.hooks.reporting import ReportHook, RunFolderHook
from supermarket.engine.hooks.start import AutoAnchorHook, ClassWeightHook, StartingWeightsHook

__all__ = [
    "AutoAnchorHook",
    "ClassWeightHook",
    "CloseMosaicHook",
    "EpochSeedHook",
    "FiniteLossHook",
    "PatienceHook",
    "ReportHook",
    "RunFolderHook",
    "SafeCheckpointHook",
    "StartingWeightsHook",
    "WeightAverageHook",
]
