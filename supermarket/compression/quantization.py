"""Choosing which convolutions run in INT8, and calibrating the scales of their inputs."""

import logging
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import torch
from mmrazor.models.quantizers import BaseQuantizer
from mmrazor.registry import MODELS as MMRAZOR_MODELS
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor, fx, nn

from supermarket.compression.stage import Deployed, Stage
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError, did_you_mean
from supermarket.models.utils.int8 import LIMIT
from supermarket.registry import MODELS

logger = logging.getLogger(__name__)
_OBSERVER = {"type": "HistogramObserver", "bins": 512}


class ConvolutionQuantizer(BaseQuantizer):
    """Quantizes what every back end does: each convolution's input and weights.

    Tensors that are joined, pooled or copied into one another share a scale, so that they can stay in INT8.
    """

    def __init__(self, float_layers: Sequence[str]) -> None:
        super().__init__({"type": "mmrazor.CustomTracer"})
        self.float_layers = [float_layers] if isinstance(float_layers, str) else list(float_layers)

    def prepare(self, model: nn.Module) -> dict[str, tuple[int, str | None]]:
        """The ``layers`` of an ``Int8Simulation``."""
        layers, chosen = dict(model.named_modules()), self.chosen_in(model)
        try:
            nodes = list(self.tracer.trace(Deployed(model)).nodes)
        except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
            raise UserError(f"The model cannot be quantized, as torch.fx cannot trace it: {error}") from error
        sharing, norms = DisjointSet([*nodes, *chosen]), {}
        for node in nodes:
            layer = layers[node.target] if node.op == "call_module" else None
            if _keeps_values(node, layer):
                for source in node.all_input_nodes:
                    sharing.merge(node, source)
            elif layer is not None and node.target in chosen:
                sharing.merge(node.target, node.args[0])
                after = [layers[user.target] if user.op == "call_module" else None for user in node.users]
                has_norm = len(after) == 1 and isinstance(after[0], nn.BatchNorm2d)
                norms[node.target] = next(iter(node.users)).target if has_norm else None
        indices: dict[Any, int] = {}
        return {name: (indices.setdefault(sharing[name], len(indices)), norm) for name, norm in norms.items()}

    def chosen_in(self, model: nn.Module) -> set[str]:
        """Grouped convolutions stay float: they gain little in INT8, and lose most."""
        names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d)]
        chosen = {name for name in names if type(layer := model.get_submodule(name)) is nn.Conv2d and layer.groups == 1}
        for pattern in self.float_layers:
            matches = {name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")}
            if not matches:
                raise UserError(
                    f"float_layers lists {pattern!r}, which is no convolution.{did_you_mean(pattern, names)}"
                )
            chosen -= matches
        return chosen


def _keeps_values(node: fx.Node, layer: nn.Module | None) -> bool:
    if isinstance(layer, nn.Upsample):
        return layer.mode == "nearest"
    if node.target is nn.functional.interpolate:
        return str(node.kwargs.get("mode", "nearest")) == "nearest"
    return isinstance(layer, nn.MaxPool2d | nn.Identity) or node.target in (torch.cat, operator.getitem)


@MODELS.register_module()
class Int8Quantization(Stage):
    """Calibrates a float model. Training it on is quantization-aware training, which also learns the scales.

    ``float_layers`` are names, their starts or wildcard patterns. ``observer`` is one of mmrazor's.
    """

    def __init__(
        self,
        architecture: Any,
        per_channel: bool = True,
        float_layers: Sequence[str] = (),
        observer: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(architecture)
        self.per_channel, self.observer = bool(per_channel), dict(observer or _OBSERVER)
        self.quantizer = ConvolutionQuantizer(float_layers)
        self.quantizer.chosen_in(self.architecture)

    @torch.no_grad()
    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        model = self.architecture
        if model.int8 is not None:
            logger.info("The model is already quantized, and keeps its own layers and scales.")
            return checkpoint
        layers = self.quantizer.prepare(model)
        if not layers:
            raise UserError("float_layers leaves no convolution to quantize.")
        settings = {
            "dtype": torch.qint8,
            "qscheme": torch.per_tensor_symmetric,
            "quant_min": -LIMIT,
            "quant_max": LIMIT,
        }
        observers = {name: MMRAZOR_MODELS.build({"_scope_": "mmrazor", **self.observer, **settings}) for name in layers}
        hooks = [
            model.get_submodule(name).register_forward_pre_hook(lambda _, given, seen=observer: seen(*given))
            for name, observer in observers.items()
        ]
        for batch in inputs:
            model.raw_outputs(batch)
        for hook in hooks:
            hook.remove()
        own = torch.cat([observer.calculate_qparams()[0].flatten() for observer in observers.values()]).float()
        indices = torch.tensor([index for index, _ in layers.values()])
        scales = torch.zeros(int(indices.max()) + 1).scatter_reduce(0, indices, own, "amax")
        return replace(
            checkpoint,
            model={**checkpoint.model, "int8": {"layers": layers, "per_channel": self.per_channel}},
            state_dict={**checkpoint.state_dict, "int8.log_scales": scales.log()},
        )
