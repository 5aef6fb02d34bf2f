"""What a user's own module looks like. Tests copy it out and name it in ``custom_imports``."""

from mmengine.hooks import Hook
from torch import nn

from supermarket.registry import HOOKS, LAYERS, MODELS


@LAYERS.register_module()
class Plain(nn.Conv2d):
    def __init__(self, in_channels, channels):
        super().__init__(in_channels, channels, 1)


@MODELS.register_module()
class Constant(nn.Module):
    def __init__(self, loss_weight):
        super().__init__()

    def forward(self, pred, target, weight=None, avg_factor=None):
        return pred.sum() * 0 + 7


@HOOKS.register_module()
class Greeting(Hook):
    def before_train_epoch(self, runner):
        runner.logger.info(f"hello from epoch {runner.epoch}")
