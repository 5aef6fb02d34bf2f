"""Removing the channels whose BatchNorm scales are smallest."""

import bisect
import copy
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmrazor.models.architectures.dynamic_ops import DynamicBatchNorm2d, DynamicChannelMixin
from mmrazor.models.mutables import L1MutableChannelUnit
from mmrazor.models.mutators import ChannelMutator
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from typing_extensions import override

from supermarket.compat.mmrazor_import import tracing_channels
from supermarket.compression.stage import Deployed, Stage, number_in
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError
from supermarket.registry import MODELS

logger = logging.getLogger(__name__)


@torch.no_grad()
def count_flops(network: nn.Module, width: int, height: int) -> int:
    """Return the FLOPs, which are twice the multiply-adds, of ``network`` on one image of this size in pixels."""
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, height, width))
    return counter.get_total_flops()


class Cut(NamedTuple):
    """A step that narrows the unit named ``unit`` to ``width``. ``mean_scale`` is that of the channels it removes."""

    mean_scale: float
    width: int
    unit: str


class KeptChannels(NamedTuple):
    """Boolean masks of a layer's input and output channels that stay."""

    inputs: Tensor
    outputs: Tensor


class ScaleChannelUnit(L1MutableChannelUnit):
    """Channels that must go together, as a residual's do, ranked by their BatchNorm scales."""

    def scales(self) -> list[Tensor]:
        """Return the ``(channels,)`` scales of each BatchNorm that these channels pass through."""
        norms = (channel for channel in self.output_related if isinstance(channel.module, DynamicBatchNorm2d))
        return [channel.module.weight.detach()[channel.start : channel.end] for channel in norms]

    def _get_unit_norm(self) -> Tensor:
        return torch.stack(self.scales()).norm(dim=0)

    def cuts(self, divisor: int, min_width: int) -> list[Cut]:
        """Return a cut to each narrower width that is a multiple of ``divisor``, and at least ``min_width``."""
        ranked = self._get_unit_norm().sort(descending=True).values
        widths = (width for width in range(divisor, self.num_channels, divisor) if width >= min_width)
        return [Cut(ranked[width : width + divisor].mean().item(), width, self.name) for width in widths]


@MODELS.register_module()
class ChannelPruning(Stage):
    """Removes the channels with the smallest BatchNorm scales until at most the share ``flops`` of the work is left.

    A pruned layer's width is a multiple of ``divisor``, and at least ``min_width``. mmrazor's ``ChannelMutator`` finds
    the channels that go together. Its ``ItePruneAlgorithm`` is not used, as that needs a ratio for each layer.
    """

    def __init__(self, architecture: Any, flops: float, divisor: int = 8, min_width: int = 16) -> None:
        super().__init__(architecture)
        self.flops = number_in("flops", flops, 0.01, 1)
        self.divisor = int(number_in("divisor", divisor, 1, 256))
        self.min_width = number_in("min_width", min_width, 1, 4096)

    def choose_channels(self) -> dict[str, KeptChannels]:
        """Return the channels that stay in each convolution and BatchNorm, by the layer's name.

        Raises a ``UserError`` if even the narrowest network leaves more than ``flops``.
        """
        side = 2 * self.architecture.stride
        network, mutator = self._mutable_copy(side)
        units = [unit for unit in mutator.mutable_units if unit.scales()]
        cuts = [cut for unit in units for cut in unit.cuts(self.divisor, self.min_width)]
        cuts.sort(key=lambda cut: (cut.mean_scale, -cut.width))

        def flops_after(cut_count: int) -> int:
            """The network's FLOPs once the first ``cut_count`` cuts are made. It is left with those."""
            widths = {unit.name: unit.num_channels for unit in units}
            widths.update({cut.unit: cut.width for cut in cuts[:cut_count]})
            mutator.set_choices(widths)
            return count_flops(network, side, side)

        before = flops_after(0)
        # A binary search for the fewest cuts that are enough.
        counts = range(len(cuts) + 1)
        needed = bisect.bisect_left(counts, True, key=lambda count: flops_after(count) <= self.flops * before)
        left = flops_after(needed) / before
        if left > self.flops:
            raise UserError(
                f"Pruning cannot reach flops={self.flops}: with every layer at its narrowest, {left:.2f} of the work "
                "is left. Raise flops, or lower min_width."
            )
        logger.info("Pruning leaves %.0f%% of the FLOPs.", 100 * left)
        return {
            name: KeptChannels(
                inputs=layer.get_mutable_attr("in_channels").current_mask,
                outputs=layer.get_mutable_attr("out_channels").current_mask,
            )
            for name, layer in network.named_modules()
            if isinstance(layer, DynamicChannelMixin) and layer.get_mutable_attr("out_channels") is not None
        }

    def _mutable_copy(self, side: int) -> tuple[nn.Module, ChannelMutator]:
        """A copy of the network, traced on a square of ``side`` pixels, and the mutator that sets its widths."""
        network = copy.deepcopy(Deployed(self.architecture)).eval()
        analyzer = {"type": "ChannelAnalyzer", "_scope_": "mmrazor", "tracer_type": "FxTracer"}
        mutator = ChannelMutator(ScaleChannelUnit, {**analyzer, "demo_input": (1, 3, side, side)})
        with tracing_channels():
            mutator.prepare_from_supernet(network)
        # The mutator's layers start with new weights.
        network.load_state_dict(Deployed(self.architecture).state_dict(), strict=False)
        return network.eval(), mutator

    @override
    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        self.refuse_int8("Prune it")
        weights = dict(checkpoint.state_dict)
        widths = dict(checkpoint.model.get("pruned_widths") or {})
        for name, kept in self.choose_channels().items():
            if kept.inputs.all() and kept.outputs.all():
                continue
            # None stands for a side that has never been pruned.
            in_width, out_width = widths.get(name, (None, None))
            if not kept.inputs.all():
                in_width = int(kept.inputs.sum())
            if not kept.outputs.all():
                out_width = int(kept.outputs.sum())
            widths[name] = [in_width, out_width]

            layer = self.architecture.get_submodule(name)
            for key, tensor in layer.state_dict().items():
                if tensor.ndim > 0:
                    tensor = tensor[kept.outputs]
                if tensor.ndim > 1 and layer.groups == 1:
                    tensor = tensor[:, kept.inputs]
                weights[f"{name}.{key}"] = tensor
        return replace(checkpoint, model={**checkpoint.model, "pruned_widths": widths}, state_dict=weights)
