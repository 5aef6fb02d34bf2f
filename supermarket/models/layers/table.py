"""A network that is built from a config's table of layers."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from supermarket.compat.upstream import BaseModule
from supermarket.errors import UserError, did_you_mean
from supermarket.registry import LAYERS

PREVIOUS = "previous"


def scaled_channels(channels: int, width_multiple: float) -> int:
    """Return ``channels`` times ``width_multiple``, rounded up to a multiple of 8."""
    return math.ceil(channels * width_multiple / 8) * 8


def scaled_repeats(repeats: int, depth_multiple: float) -> int:
    """Return ``repeats`` times ``depth_multiple``, rounded, and at least 1."""
    return max(round(repeats * depth_multiple), 1)


class LayerTable(BaseModule):
    """A network that runs the rows of ``layers`` in order.

    A row is a dict of a registered layer's ``type`` and arguments. ``name`` labels its output and ``inputs`` lists
    the outputs that it takes, by default the previous row's. ``channels`` and ``repeats`` are scaled by the multiples;
    a layer without a ``repeats`` argument is stacked that many times.

    ``input_channels`` has the name and width of each input, and ``outputs`` the names of the rows to return.
    """

    def __init__(
        self,
        input_channels: Mapping[str, int],
        layers: Sequence[Mapping[str, Any]],
        outputs: Sequence[str],
        depth_multiple: float,
        width_multiple: float,
        activation: str,
        init_cfg: dict[str, Any] | None,
    ) -> None:
        super().__init__(init_cfg)
        self.input_names = list(input_channels)
        self.output_names = list(outputs)
        self.layers = nn.ModuleList()
        # For each layer, the names of its inputs and the name of its output.
        self.wiring: list[tuple[list[str], str]] = []
        widths = {**input_channels, PREVIOUS: input_channels[self.input_names[-1]]}
        for row in layers:
            arguments = dict(row)
            name = arguments.pop("name", PREVIOUS)
            sources = list(arguments.pop("inputs", [PREVIOUS]))
            _check_names(sources, widths)
            in_channels = sum(widths[source] for source in sources)
            if "channels" in arguments:
                arguments["channels"] = scaled_channels(arguments["channels"], width_multiple)
            if "repeats" in arguments:
                arguments["repeats"] = scaled_repeats(arguments["repeats"], depth_multiple)
            self.layers.append(_build_row(arguments, in_channels, activation))
            self.wiring.append((sources, name))
            widths[name] = widths[PREVIOUS] = arguments.get("channels", in_channels)
        _check_names(self.output_names, widths)

    def run(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the table's outputs, for a ``(batch, channels, height, width)`` tensor for each of its inputs."""
        features = {name: inputs[index] for index, name in enumerate(self.input_names)}
        features[PREVIOUS] = features[self.input_names[-1]]
        for layer, (sources, name) in zip(self.layers, self.wiring, strict=True):
            features[name] = features[PREVIOUS] = layer(*(features[source] for source in sources))
        return tuple(features[name] for name in self.output_names)


def _check_names(names: Sequence[str], known: Mapping[str, int]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f"A layer table uses {name!r} before any row has that name.{did_you_mean(name, known)}")


def _build_row(arguments: dict[str, Any], in_channels: int, activation: str) -> nn.Module:
    """Return a row's layer. It is given ``in_channels`` and ``activation`` if it takes them and the row has none."""
    kind = arguments["type"]
    if kind not in LAYERS.module_dict:
        raise UserError(f"A layer table names the unknown layer {kind!r}.{did_you_mean(kind, LAYERS.module_dict)}")
    accepted = inspect.signature(LAYERS.module_dict[kind]).parameters
    copies = 1 if "repeats" in accepted else arguments.pop("repeats", 1)
    stack = []
    for _ in range(copies):
        offered = {"in_channels": in_channels, "activation": activation}
        defaults = {key: value for key, value in offered.items() if key in accepted}
        stack.append(LAYERS.build({**defaults, **arguments}))
        in_channels = arguments.get("channels", in_channels)
    return stack[0] if copies == 1 else nn.Sequential(*stack)
