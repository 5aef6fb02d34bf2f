"""Which tensors of a float ONNX graph become INT8, and at what scales."""

import math
from collections import defaultdict
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from supermarket.models.utils.int8 import LIMIT

_KEEP_RANGE = ("Concat", "MaxPool", "Slice", "Resize")
_MIN_OUTPUT = {"Relu": 0, "Sigmoid": 0, "SiLU": -0.2785, "HardSwish": -0.375}
# Below these inputs, the output rounds to 0.
_MIN_INPUT = {"SiLU": -7, "HardSwish": -3}
# Terms of opposite signs can be larger than their sum.
_SIGNED_SUM_MARGIN = 1.5


def data_inputs(node: NodeProto) -> list[str]:
    return list(node.input if node.op_type in ("Concat", "Add", "Mul") else node.input[:1])


def _copies(node: NodeProto) -> bool:
    blends = any(attribute.name == "mode" and attribute.s != b"nearest" for attribute in node.attribute)
    return node.op_type in _KEEP_RANGE and not blends


class TensorScales:
    """``scales`` is by tensor. ``readers`` holds the first output of each node that takes its inputs quantized.

    ``input_scales`` is by the name of a convolution's weights. At first only those convolutions' inputs are quantized.
    """

    def __init__(self, graph: GraphProto, input_scales: Mapping[str, float], least_input: float) -> None:
        self.graph = graph
        self.convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in input_scales]
        if missing := input_scales.keys() - {node.input[1] for node in self.convolutions}:
            raise RuntimeError(f"the exporter merged or dropped {min(missing)}, which is to be INT8")
        self.scales = {node.input[0]: input_scales[node.input[1]] for node in self.convolutions}
        self.readers = {node.output[0] for node in self.convolutions}
        # The inputs of SiLU and HardSwish, which use all 256 steps for a range that is not symmetric.
        self.gated: set[str] = set()
        # Tensors made of other quantized tensors' values as they are.
        self.copies: set[str] = set()
        self._relu_of = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}
        self._gates = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
        self._least = defaultdict(lambda: -math.inf, {graph.input[0].name: least_input})
        for node in graph.node:
            kind, bounds = self._kind(node), [self._least[source] for source in data_inputs(node)]
            if kind in (*_KEEP_RANGE, "Add"):
                self._least[node.output[0]] = sum(bounds) if kind == "Add" else min(bounds)
            elif kind in _MIN_OUTPUT:
                self._least[node.output[0]] = _MIN_OUTPUT[kind]

    def _kind(self, node: NodeProto) -> str:
        return "SiLU" if node.op_type == "Mul" and self._gates.get(node.input[1]) == node.input[0] else node.op_type

    def result_of(self, node: NodeProto) -> str:
        """A node's output or, as back ends fuse the two, that of the ReLU after it."""
        return self._relu_of.get(node.output[0], node.output[0])

    def with_int8_results(self) -> list[NodeProto]:
        return [node for node in self.convolutions if self.result_of(node) in self.scales]

    def steps_below_zero(self, tensor: str) -> int:
        """As many as any tensor of its scale needs, so that they can be joined as they are."""
        scale, others = self.scales[tensor], [tensor] if tensor in self.gated else self.scales.keys() - self.gated
        least = min(self._least[other] for other in others if self.scales[other] == scale)
        return LIMIT + 1 if least == -math.inf else min(max(math.ceil(-least / scale - 1e-6), 0), 255)

    def reach_back(self, only_copies: bool = False) -> None:
        """Also quantize what lies between convolutions, for back ends whose INT8 kernels give only INT8.

        No data is needed: a tensor takes the range of what it feeds, beyond which its values would be clipped anyway.
        With ``only_copies``, it goes only as far as leaves every value the same.
        """
        trained, constants = set(self.scales), {tensor.name for tensor in self.graph.initializer}
        for node in reversed(self.graph.node):
            kind, scale, sources = self._kind(node), self.scales.get(self.result_of(node)), data_inputs(node)
            if scale is None or constants.intersection(sources) or (only_copies and not _copies(node)):
                continue
            if _copies(node):
                self.copies.add(node.output[0])
            if kind in _MIN_INPUT and sources[0] not in self.scales:
                self.gated.add(sources[0])
                self._least[sources[0]] = _MIN_INPUT[kind]
                # An output falls short of its input by at most as much as it can be negative.
                largest = LIMIT * scale - _MIN_OUTPUT[kind]
                steps_below_zero = max(1, int(255 * _MIN_INPUT[kind] / (_MIN_INPUT[kind] - largest)))
                self.scales[sources[0]] = -_MIN_INPUT[kind] / steps_below_zero
                self.scales.update(dict.fromkeys(sources[1:], 1 / 255))
                self.readers.update([node.output[0], *sources[1:]])
            elif kind in (*_KEEP_RANGE, "Add"):
                margin = _SIGNED_SUM_MARGIN if kind == "Add" and self._least[node.output[0]] == -math.inf else 1
                self.readers.add(node.output[0])
                for source in set(sources) - trained:
                    self.scales[source] = max(scale * margin, self.scales.get(source, 0))
