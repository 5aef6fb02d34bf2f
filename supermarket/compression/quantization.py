"""Choosing which convolutions run in INT8, and calibrating the scales of their inputs."""

import logging
import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from mmrazor.models.quantizers import BaseQuantizer
from mmrazor.registry import MODELS as MMRAZOR_MODELS
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor, fx, nn
from typing_extensions import override

from supermarket.compression.stage import Deployed, Stage
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.errors import UserError, did_you_mean
from supermarket.models.utils.int8 import LIMIT
from supermarket.registry import MODELS

logger = logging.getLogger(__name__)
_OBSERVER = {"type": "HistogramObserver", "bins": 512}
_SYMMETRIC_INT8 = {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric, "quant_min": -LIMIT, "quant_max": LIMIT}


class ConvolutionQuantizer(BaseQuantizer):
    """Quantizes what every back end does: each convolution's input and weights.

    Tensors that are joined, pooled or copied into one another share a scale, so that they can stay in INT8.
    ``float_layers`` are left out. mmrazor's own quantizers call an interface of torch 1.13 that has since changed.
    """

    def __init__(self, float_layers: Sequence[str]) -> None:
        super().__init__({"type": "mmrazor.CustomTracer"})
        self.float_layers = [float_layers] if isinstance(float_layers, str) else list(float_layers)

    def prepare(self, model: nn.Module) -> dict[str, tuple[int, str | None]]:
        """Return the ``layers`` of an ``Int8Simulation``.

        Each quantized convolution's name maps to the index of its input's scale, and to the name of its BatchNorm.
        """
        chosen = self.chosen_in(model)
        try:
            nodes = list(self.tracer.trace(Deployed(model)).nodes)
        except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
            raise UserError(f"The model cannot be quantized, as torch.fx cannot trace it: {error}") from error
        # Each set has tensors of one scale, and the names of the convolutions that take them.
        sharing = DisjointSet([*nodes, *chosen])
        norms = {}
        for node in nodes:
            layer = _layer_of(node, model)
            if _keeps_values(node, layer):
                for source in node.all_input_nodes:
                    sharing.merge(node, source)
            elif layer is not None and node.target in chosen:
                sharing.merge(node.target, node.args[0])
                norms[node.target] = _norm_after(node, model)

        scale_indices: dict[Any, int] = {}
        layers = {}
        for name, norm in norms.items():
            scale_index = scale_indices.setdefault(sharing[name], len(scale_indices))
            layers[name] = (scale_index, norm)
        return layers

    def chosen_in(self, model: nn.Module) -> set[str]:
        """Return the names of the convolutions to quantize. Refuses an entry of ``float_layers`` that names none.

        Grouped convolutions stay float: they gain little in INT8, and lose most.
        """
        convolutions = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d)}
        names = list(convolutions)
        chosen = {name for name, layer in convolutions.items() if type(layer) is nn.Conv2d and layer.groups == 1}
        for pattern in self.float_layers:
            matches = {name for name in names if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")}
            if not matches:
                raise UserError(
                    f"float_layers lists {pattern!r}, which is no convolution.{did_you_mean(pattern, names)}"
                )
            chosen -= matches
        return chosen


def _layer_of(node: fx.Node, model: nn.Module) -> nn.Module | None:
    return model.get_submodule(str(node.target)) if node.op == "call_module" else None


def _norm_after(node: fx.Node, model: nn.Module) -> str | None:
    """The name of the BatchNorm that is the only user of a step's output, if there is one."""
    users = list(node.users)
    if len(users) == 1 and isinstance(_layer_of(users[0], model), nn.BatchNorm2d):
        return str(users[0].target)
    return None


def _keeps_values(node: fx.Node, layer: nn.Module | None) -> bool:
    """Whether a step of the graph only selects or copies the values of its inputs."""
    if isinstance(layer, nn.Upsample):
        return layer.mode == "nearest"
    if node.target is nn.functional.interpolate:
        return str(node.kwargs.get("mode", "nearest")) == "nearest"
    return isinstance(layer, nn.MaxPool2d | nn.Identity) or node.target in (torch.cat, operator.getitem)


@MODELS.register_module()
class Int8Quantization(Stage):
    """Calibrates a float model for INT8. Training it on is quantization-aware training, which also learns the scales.

    With ``per_channel``, weights have a scale for each output channel. ``float_layers`` stay in floats; they are
    names, their starts or wildcard patterns. ``observer`` is the config of one of mmrazor's.

    mmrazor's ``MMArchitectureQuant`` has to trace a model's loss and prediction too, and its export silently
    recomputes the trained scales of the weights.
    """

    def __init__(
        self,
        architecture: Any,
        per_channel: bool = True,
        float_layers: Sequence[str] = (),
        observer: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(architecture)
        self.per_channel = bool(per_channel)
        self.observer = dict(observer or _OBSERVER)
        self.quantizer = ConvolutionQuantizer(float_layers)
        self.quantizer.chosen_in(self.architecture)  # Refuses a mistake in float_layers before any stage runs.

    @override
    @torch.no_grad()
    def rewrite(self, checkpoint: Checkpoint, inputs: Iterable[Tensor]) -> Checkpoint:
        model = self.architecture
        if model.int8 is not None:
            logger.info("The model is already quantized, and keeps its own layers and scales.")
            return checkpoint
        layers = self.quantizer.prepare(model)
        if not layers:
            raise UserError("float_layers leaves no convolution to quantize.")
        own_scales = self._input_scales(list(layers), inputs)
        # Convolutions that share a scale get the largest of their own.
        indices = torch.tensor([index for index, _ in layers.values()])
        scales = torch.zeros(int(indices.max()) + 1).scatter_reduce(0, indices, own_scales, "amax")
        return replace(
            checkpoint,
            model={**checkpoint.model, "int8": {"layers": layers, "per_channel": self.per_channel}},
            state_dict={**checkpoint.state_dict, "int8.log_scales": scales.log()},
        )

    def _input_scales(self, names: Sequence[str], inputs: Iterable[Tensor]) -> Tensor:
        """The scale that an observer finds for the input of each of the named layers."""
        observers = []
        with ExitStack() as hooks:
            for name in names:
                observer = MMRAZOR_MODELS.build({"_scope_": "mmrazor", **self.observer, **_SYMMETRIC_INT8})
                observers.append(observer)
                layer = self.architecture.get_submodule(name)
                hooks.enter_context(layer.register_forward_pre_hook(partial(_observe, observer)))
            for batch in inputs:
                self.architecture.raw_outputs(batch)
        return torch.cat([observer.calculate_qparams()[0].flatten() for observer in observers]).float()


def _observe(observer: nn.Module, layer: nn.Module, inputs: tuple[Tensor]) -> None:
    observer(*inputs)
