"""Removing the channels whose BatchNorm scales are smallest."""

import bisect
import copy
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from mmrazor.models.architectures.dynamic_ops import DynamicBatchNorm2d, DynamicChannelMixin
from mmrazor.models.mutables import L1MutableChannelUnit
from mmrazor.models.mutators import ChannelMutator
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from supermarket.compat.mmrazor_import import tracing_channels
from supermarket.compression.stage import Deployed, Stage, number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError
from supermarket.registry import MODELS

logger = logging.getLogger(__name__)


@torch.no_grad()
def count_flops(network: nn.Module, width: int, height: int) -> int:
    """Twice the multiply-adds of one photo."""
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, height, width))
    return counter.get_total_flops()


class ScaleChannelUnit(L1MutableChannelUnit):
    """Channels that must go together, as a residual's do, ranked by their BatchNorm scales."""

    def scales(self) -> list[Tensor]:
        norms = (channel for channel in self.output_related if isinstance(channel.module, DynamicBatchNorm2d))
        return [channel.module.weight.detach()[channel.start : channel.end] for channel in norms]

    def _get_unit_norm(self) -> Tensor:
        return torch.stack(self.scales()).norm(dim=0)

    def cuts(self, divisor: int, min_width: int) -> list[tuple[float, int]]:
        """Each narrower width, after the mean of the scales that the step to it removes."""
        ranked = self._get_unit_norm().sort(descending=True).values
        widths = (width for width in range(divisor, self.num_channels, divisor) if width >= min_width)
        return [(ranked[width : width + divisor].mean().item(), width) for width in widths]


@MODELS.register_module()
class ChannelPruning(Stage):
    """Prunes until at most the share ``flops`` of the work is left.

    A pruned layer's width is a multiple of ``divisor``, and at least ``min_width``.
    """

    def __init__(self, architecture: Any, flops: float, divisor: int = 8, min_width: int = 16) -> None:
        super().__init__(architecture)
        self.flops = number_in("flops", flops, 0.01, 1)
        self.divisor = int(number_in("divisor", divisor, 1, 256))
        self.min_width = number_in("min_width", min_width, 1, 4096)

    def choose_channels(self) -> dict[str, tuple[Tensor, Tensor]]:
        """For each convolution and BatchNorm, masks of the input and output channels that stay."""
        network, side = copy.deepcopy(Deployed(self.architecture)).eval(), 2 * self.architecture.stride
        analyzer = {"type": "ChannelAnalyzer", "_scope_": "mmrazor", "tracer_type": "FxTracer"}
        mutator = ChannelMutator(ScaleChannelUnit, {**analyzer, "demo_input": (1, 3, side, side)})
        with tracing_channels():
            mutator.prepare_from_supernet(network)
        # The mutator's layers start with new weights.
        network.load_state_dict(Deployed(self.architecture).state_dict(), strict=False)
        network.eval()
        units = [unit for unit in mutator.mutable_units if unit.scales()]
        cuts = [(size, width, unit.name) for unit in units for size, width in unit.cuts(self.divisor, self.min_width)]
        cuts.sort(key=lambda cut: (cut[0], -cut[1]))

        def flops_after(count: int) -> int:
            whole = {unit.name: unit.num_channels for unit in units}
            mutator.set_choices(whole | {name: width for _, width, name in cuts[:count]})
            return count_flops(network, side, side)

        before = flops_after(0)
        count = bisect.bisect_left(range(len(cuts) + 1), True, key=lambda n: flops_after(n) <= self.flops * before)
        left = flops_after(count) / before
        if left > self.flops:
            raise UserError(
                f"Pruning cannot reach flops={self.flops}: with every layer at its narrowest, {left:.2f} of the work "
                "is left. Raise flops, or lower min_width."
            )
        logger.info("Pruning leaves %.0f%% of the FLOPs.", 100 * left)
        return {
            name: (
                layer.get_mutable_attr("in_channels").current_mask,
                layer.get_mutable_attr("out_channels").current_mask,
            )
            for name, layer in network.named_modules()
            if isinstance(layer, DynamicChannelMixin) and layer.get_mutable_attr("out_channels") is not None
        }

    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        self.refuse_int8("Prune it")
        weights, widths = dict(checkpoint.state_dict), dict(checkpoint.model.get("pruned_widths") or {})
        for name, masks in self.choose_channels().items():
            if all(mask.all() for mask in masks):
                continue
            earlier = widths.get(name, (None, None))
            widths[name] = [old if mask.all() else int(mask.sum()) for old, mask in zip(earlier, masks, strict=True)]
            layer = self.architecture.get_submodule(name)
            for key, tensor in layer.state_dict().items():
                kept = tensor[masks[1]] if tensor.ndim else tensor
                weights[f"{name}.{key}"] = kept[:, masks[0]] if kept.ndim > 1 and layer.groups == 1 else kept
        return replace(checkpoint, model={**checkpoint.model, "pruned_widths": widths}, state_dict=weights)
