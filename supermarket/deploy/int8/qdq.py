"""Writing scales into an ONNX graph as QuantizeLinear and DequantizeLinear nodes, as each back end fuses them."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper
from typing_extensions import override

from supermarket.deploy.int8.tensor_scales import TensorScales, data_inputs
from supermarket.deploy.int8.weights import Int8Weights
from supermarket.models.utils.int8 import LIMIT

_MAX_BIAS_STEPS = 2**30


class SignedQdq:
    """Writes the Q/DQ graph of a ``plan`` in TensorRT's form: int8 with a zero point of 0, and float biases.

    ``graph`` gives the result. The other methods are its steps, which the other back ends' forms override.
    """

    def __init__(self, plan: TensorScales, per_channel: bool) -> None:
        self.plan = plan
        self.per_channel = per_channel
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in plan.graph.initializer}
        # The new graph's nodes in their order, each by the name of its first output.
        self.nodes: dict[str, NodeProto] = {}

    def graph(self) -> GraphProto:
        """Return the quantized graph. The plan's own graph is left as it is."""
        float_graph = self.plan.graph
        convolutions = {node.output[0] for node in self.plan.convolutions}
        for original in float_graph.node:
            node = NodeProto()
            node.CopyFrom(original)
            is_convolution = node.output[0] in convolutions
            if is_convolution:
                self.quantize_weights(node)
            if node.output[0] in self.plan.readers:
                for index, source in enumerate(data_inputs(node)):
                    if source in self.plan.scales:
                        node.input[index] = self.rounded(source, is_convolution)
            self.append(node, original)

        nodes = list(self.nodes.values())
        used = {name for node in nodes for name in node.input}
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in used]
        return helper.make_graph(nodes, float_graph.name, float_graph.input, float_graph.output, constants)

    def append(self, node: NodeProto, original: NodeProto) -> None:
        """Add ``node``, which is the float graph's ``original`` with its inputs quantized."""
        self.nodes[node.output[0]] = node

    def add(self, operator: str, result: str, *inputs: Any) -> str:
        """Add a node whose output is named ``result``, unless there is one, and return that name.

        Each of ``inputs`` is a tensor's name, or a value that becomes a constant.
        """
        if result in self.nodes:
            return result
        names = []
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                names.append(value)
            else:
                name = f"{result}_{index}"
                self.constants[name] = np.array(value)
                names.append(name)
        has_channel_scales = operator == "DequantizeLinear" and np.ndim(inputs[1]) > 0
        attributes: dict[str, Any] = {"axis": 0} if has_channel_scales else {}
        self.nodes[result] = helper.make_node(operator, names, [result], result, **attributes)
        return result

    def scale_and_zero_point(self, tensor: str) -> tuple[np.float32, np.integer[Any]]:
        """Return a tensor's scale and its zero point, whose type is that of the tensor's integers."""
        return np.float32(self.plan.scales[tensor]), np.int8(0)

    def integers(self, tensor: str) -> str:
        """Quantize a tensor, and return the name of its integers."""
        return self.add("QuantizeLinear", f"{tensor}_q", tensor, *self.scale_and_zero_point(tensor))

    def rounded(self, tensor: str, for_convolution: bool) -> str:
        """Quantize and dequantize a tensor, and return the name that a convolution or another node is to read."""
        return self.add("DequantizeLinear", f"{tensor}_dq", self.integers(tensor), *self.scale_and_zero_point(tensor))

    def quantize_weights(self, node: NodeProto, min_scales: np.ndarray | float = 0) -> np.ndarray:
        """Make a convolution read INT8 weights. Returns their scale, or with ``per_channel`` one for each channel."""
        source, name = node.input[:2]
        weights = Int8Weights.of(self.constants[name], self.plan.scales[source], self.per_channel, min_scales)
        scales = weights.scales if self.per_channel else weights.scales[0]
        zero_points = np.zeros_like(scales, np.int8)
        node.input[1] = self.add("DequantizeLinear", f"{name}_dq", weights.integers, scales, zero_points)
        return scales


class _UnsignedQdq(SignedQdq):
    """The same steps, counted as uint8 from a tensor's lowest value and cut off at 127 above zero.

    Such small numbers also keep sums clear of the 16-bit limit of CPUs without VNNI.
    """

    @override
    def scale_and_zero_point(self, tensor: str) -> tuple[np.float32, np.integer[Any]]:
        return np.float32(self.plan.scales[tensor]), np.uint8(self.plan.steps_below_zero(tensor))


class OpenVinoQdq(_UnsignedQdq):
    """OpenVINO's form: uint8 activations, which are cut off in floats, as OpenVINO fuses that.

    From signed activations, OpenVINO 2026.5 computes residual blocks wrongly.
    """

    @override
    def rounded(self, tensor: str, for_convolution: bool) -> str:
        if tensor in self.plan.copies:
            return tensor
        return super().rounded(tensor, for_convolution)

    @override
    def integers(self, tensor: str) -> str:
        # Pixels are bounded, and a cut-off would cost two changes of layout.
        if tensor == self.plan.graph.input[0].name:
            return super().integers(tensor)
        scale, zero_point = self.scale_and_zero_point(tensor)
        minimum = scale * -np.float32(zero_point)
        maximum = scale * np.float32(LIMIT)
        cut = self.add("Clip", f"{tensor}_cut", tensor, minimum, maximum)
        return self.add("QuantizeLinear", f"{tensor}_q", cut, scale, zero_point)


class OnnxRuntimeQdq(_UnsignedQdq):
    """ONNX Runtime's form: uint8 activations, int32 biases, and HardSwish as a product.

    ONNX Runtime fuses a ReLU only into uint8, needs integer biases, and has no INT8 HardSwish.
    """

    @override
    def rounded(self, tensor: str, for_convolution: bool) -> str:
        if not for_convolution:
            return super().rounded(tensor, for_convolution)
        scale, zero_point = self.scale_and_zero_point(tensor)
        cut = self._cut(tensor, f"{tensor}_cut", int(zero_point) + LIMIT)
        return self.add("DequantizeLinear", f"{cut}_dq", cut, scale, zero_point)

    def _cut(self, tensor: str, result: str, maximum: int) -> str:
        """Return the name of a tensor's integers cut off at ``maximum``, which is ``result`` if that takes a node."""
        integers = self.integers(tensor)
        if maximum >= np.iinfo(np.uint8).max:
            return integers
        no_minimum = ""
        return self.add("Clip", result, integers, no_minimum, np.uint8(maximum))

    @override
    def append(self, node: NodeProto, original: NodeProto) -> None:
        if node.op_type == "HardSwish" and original.input[0] in self.plan.gated:
            # The integers count from -3. Cut off at +3 and read at a sixth of the scale, they are the gate.
            source = original.input[0]
            scale, zero_point = self.scale_and_zero_point(source)
            cut = self._cut(source, f"{source}_gate", 2 * int(zero_point))
            gate = self.add("DequantizeLinear", f"{source}_gate_dq", cut, scale / np.float32(6), np.uint8(0))
            node = helper.make_node("Mul", [node.input[0], gate], node.output, node.name)
        super().append(node, original)

    @override
    def quantize_weights(self, node: NodeProto, min_scales: np.ndarray | float = 0) -> np.ndarray:
        has_bias = len(node.input) > 2
        if not has_bias:
            return super().quantize_weights(node)
        bias = self.constants[node.input[2]]
        input_scale = np.float32(self.plan.scales[node.input[0]])
        # A channel whose weights have all but vanished could not hold its bias in 32 bits.
        scales = super().quantize_weights(node, min_scales=np.abs(bias) / input_scale / _MAX_BIAS_STEPS)
        bias_scales = input_scale * scales
        integers = np.rint(bias / bias_scales).astype(np.int32)
        zero_points = np.zeros_like(scales, np.int32)
        node.input[2] = self.add("DequantizeLinear", f"{node.input[1]}_bias", integers, bias_scales, zero_points)
        return scales
