"""Which tensors of a float ONNX graph become INT8, and at what scales."""

import math
from collections import defaultdict
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from supermarket.models.utils.int8 import LIMIT

# Operators whose outputs lie within the range of their inputs.
_KEEP_RANGE = ("Concat", "MaxPool", "Slice", "Resize")
# The lowest value that each activation gives.
_MIN_OUTPUT = {"Relu": 0, "Sigmoid": 0, "SiLU": -0.2785, "HardSwish": -0.375}
# Below these inputs, the output rounds to 0.
_MIN_INPUT = {"SiLU": -7, "HardSwish": -3}
# Terms of opposite signs can be larger than their sum.
_SIGNED_SUM_MARGIN = 1.5
_MAX_UINT8 = 255


def data_inputs(node: NodeProto) -> list[str]:
    """Return the names of the inputs that hold a node's feature maps, and not its weights or settings."""
    if node.op_type in ("Concat", "Add", "Mul"):
        return list(node.input)
    return list(node.input[:1])


def _copies(node: NodeProto) -> bool:
    """Return whether every value of a node's output is a value of one of its inputs."""
    blends = any(attribute.name == "mode" and attribute.s != b"nearest" for attribute in node.attribute)
    return node.op_type in _KEEP_RANGE and not blends


class TensorScales:
    """The plan for quantizing a float ONNX graph. At first only the inputs of its INT8 convolutions are quantized.

    ``input_scales`` has the size of one step of each such input, by the name of the convolution's weights.
    ``min_input`` is the lowest value of the graph's own input. Raises a ``RuntimeError`` if a convolution is missing.
    """

    def __init__(self, graph: GraphProto, input_scales: Mapping[str, float], min_input: float) -> None:
        self.graph = graph
        self.convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in input_scales]
        if missing := input_scales.keys() - {node.input[1] for node in self.convolutions}:
            raise RuntimeError(f"the exporter merged or dropped {min(missing)}, which is to be INT8")
        # The size of one step, by the name of each quantized tensor.
        self.scales = {node.input[0]: input_scales[node.input[1]] for node in self.convolutions}
        # The nodes that take their inputs quantized, each by the name of its first output.
        self.readers = {node.output[0] for node in self.convolutions}
        # The inputs of SiLU and HardSwish, which use all 256 steps for a range that is not symmetric.
        self.gated: set[str] = set()
        # Tensors made of other quantized tensors' values as they are.
        self.copies: set[str] = set()
        self._relu_outputs = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}
        self._sigmoid_inputs = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
        self._minimums = self._lower_bounds(min_input)

    def _lower_bounds(self, min_input: float) -> dict[str, float]:
        """Return the lowest value that each tensor can hold. It is minus infinity where nothing bounds it."""
        minimums = defaultdict(lambda: -math.inf, {self.graph.input[0].name: min_input})
        for node in self.graph.node:
            kind = self._kind(node)
            of_inputs = [minimums[source] for source in data_inputs(node)]
            if kind == "Add":
                minimums[node.output[0]] = sum(of_inputs)
            elif kind in _KEEP_RANGE:
                minimums[node.output[0]] = min(of_inputs)
            elif kind in _MIN_OUTPUT:
                minimums[node.output[0]] = _MIN_OUTPUT[kind]
        return minimums

    def _kind(self, node: NodeProto) -> str:
        """Return a node's operator, or ``SiLU`` for the product of a tensor and its sigmoid."""
        is_silu = node.op_type == "Mul" and self._sigmoid_inputs.get(node.input[1]) == node.input[0]
        return "SiLU" if is_silu else node.op_type

    def result_of(self, node: NodeProto) -> str:
        """Return the name of a node's output or, as back ends fuse the two, of the output of the ReLU after it."""
        return self._relu_outputs.get(node.output[0], node.output[0])

    def with_int8_results(self) -> list[NodeProto]:
        """Return the INT8 convolutions whose results are quantized too."""
        return [node for node in self.convolutions if self.result_of(node) in self.scales]

    def steps_below_zero(self, tensor: str) -> int:
        """Return how many of a quantized tensor's steps are negative, from 0 to 255: its zero point as uint8.

        Tensors of one scale get as many as any of them needs, so that they can be joined as they are.
        """
        scale = self.scales[tensor]
        if tensor in self.gated:
            minimum = self._minimums[tensor]
        else:
            alike = [other for other in self.scales.keys() - self.gated if self.scales[other] == scale]
            minimum = min(self._minimums[other] for other in alike)
        if minimum == -math.inf:
            return LIMIT + 1
        steps = math.ceil(-minimum / scale - 1e-6)
        return min(max(steps, 0), _MAX_UINT8)

    def reach_back(self, only_copies: bool = False) -> None:
        """Also quantize what lies between convolutions, for back ends whose INT8 kernels give only INT8.

        No data is needed: a tensor takes the range of what it feeds, beyond which its values would be clipped anyway.
        With ``only_copies``, it goes only as far as leaves every value the same.
        """
        trained = set(self.scales)
        constants = {tensor.name for tensor in self.graph.initializer}
        for node in reversed(self.graph.node):
            scale = self.scales.get(self.result_of(node))
            sources = data_inputs(node)
            if scale is None or constants.intersection(sources):
                continue
            if _copies(node):
                self.copies.add(node.output[0])
            elif only_copies:
                continue

            kind = self._kind(node)
            if kind in _MIN_INPUT and sources[0] not in self.scales:
                self._quantize_activation(node, kind, scale)
            elif kind == "Add" or kind in _KEEP_RANGE:
                if kind == "Add" and self._minimums[node.output[0]] == -math.inf:
                    scale *= _SIGNED_SUM_MARGIN
                self.readers.add(node.output[0])
                for source in set(sources) - trained:
                    self.scales[source] = max(scale, self.scales.get(source, 0))

    def _quantize_activation(self, node: NodeProto, kind: str, output_scale: float) -> None:
        """Give the input of a SiLU or HardSwish the range that its output can tell apart."""
        source, *sigmoids = data_inputs(node)
        minimum = _MIN_INPUT[kind]
        # An output falls short of its input by at most as much as it can be negative.
        maximum = LIMIT * output_scale - _MIN_OUTPUT[kind]
        steps_below_zero = max(1, int(_MAX_UINT8 * minimum / (minimum - maximum)))
        self.gated.add(source)
        self._minimums[source] = minimum
        self.scales[source] = -minimum / steps_below_zero
        self.readers.add(node.output[0])
        for sigmoid in sigmoids:  # SiLU has one, and HardSwish none.
            self.scales[sigmoid] = 1 / _MAX_UINT8
            self.readers.add(sigmoid)
