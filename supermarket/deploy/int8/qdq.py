"""Writing scales into an ONNX graph as QuantizeLinear and DequantizeLinear nodes, as each back end fuses them."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from supermarket.deploy.int8.tensor_scales import TensorScales, data_inputs
from supermarket.deploy.int8.weights import Int8Weights
from supermarket.models.utils.int8 import LIMIT

_LARGEST_BIAS = 2**30


class SignedQdq:
    """TensorRT's form: int8 with a zero point of 0, and float biases."""

    def __init__(self, plan: TensorScales, per_channel: bool) -> None:
        self.plan, self.per_channel = plan, per_channel
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in plan.graph.initializer}
        self.nodes: dict[str, NodeProto] = {}

    def graph(self) -> GraphProto:
        plan, convolutions = self.plan, {node.output[0] for node in self.plan.convolutions}
        for original in plan.graph.node:
            node = NodeProto()
            node.CopyFrom(original)
            is_convolution = node.output[0] in convolutions
            if is_convolution:
                self.quantize_weights(node)
            if node.output[0] in plan.readers:
                for index, source in enumerate(data_inputs(node)):
                    if source in plan.scales:
                        node.input[index] = self.rounded(source, is_convolution)
            self.append(node, original)
        used = {name for node in self.nodes.values() for name in node.input}
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in used]
        return helper.make_graph(
            [*self.nodes.values()], plan.graph.name, plan.graph.input, plan.graph.output, constants
        )

    def append(self, node: NodeProto, original: NodeProto) -> None:
        self.nodes[node.output[0]] = node

    def add(self, operator: str, result: str, *inputs: Any) -> str:
        """A node, unless ``result`` already has one. An input that is not a name becomes a constant."""
        if result not in self.nodes:
            names = [value if isinstance(value, str) else f"{result}_{at}" for at, value in enumerate(inputs)]
            self.constants |= {
                name: np.array(value) for name, value in zip(names, inputs, strict=True) if not isinstance(value, str)
            }
            by_channel = operator == "DequantizeLinear" and np.ndim(inputs[1])
            axis: dict[str, Any] = {"axis": 0} if by_channel else {}
            self.nodes[result] = helper.make_node(operator, names, [result], result, **axis)
        return result

    def grid(self, tensor: str) -> tuple[np.float32, np.integer[Any]]:
        """The scale and the zero point."""
        return np.float32(self.plan.scales[tensor]), np.int8(0)

    def integers(self, tensor: str) -> str:
        return self.add("QuantizeLinear", f"{tensor}_q", tensor, *self.grid(tensor))

    def rounded(self, tensor: str, for_convolution: bool) -> str:
        return self.add("DequantizeLinear", f"{tensor}_dq", self.integers(tensor), *self.grid(tensor))

    def quantize_weights(self, node: NodeProto, least_scales: np.ndarray | float = 0) -> np.ndarray:
        """Returns their scales."""
        name, input_scale = node.input[1], self.plan.scales[node.input[0]]
        weights = Int8Weights.of(self.constants[name], input_scale, self.per_channel, least_scales)
        scales = weights.scales if self.per_channel else weights.scales[0]
        node.input[1] = self.add(
            "DequantizeLinear", f"{name}_dq", weights.integers, scales, np.zeros_like(scales, np.int8)
        )
        return scales


class _UnsignedQdq(SignedQdq):
    """The same steps, counted as uint8 from a tensor's least value and cut off at 127 above zero.

    Such small numbers also keep sums clear of the 16-bit limit of CPUs without VNNI.
    """

    def grid(self, tensor: str) -> tuple[np.float32, np.integer[Any]]:
        return np.float32(self.plan.scales[tensor]), np.uint8(self.plan.steps_below_zero(tensor))


class OpenVinoQdq(_UnsignedQdq):
    """OpenVINO 2026.5 computes residual blocks wrongly from signed activations. It fuses a float cut-off."""

    def rounded(self, tensor: str, for_convolution: bool) -> str:
        return tensor if tensor in self.plan.copies else super().rounded(tensor, for_convolution)

    def integers(self, tensor: str) -> str:
        if (
            tensor == self.plan.graph.input[0].name
        ):  # Pixels are bounded, and a cut-off would cost two changes of layout.
            return super().integers(tensor)
        scale, zero_point = self.grid(tensor)
        bounds = (scale * -np.float32(zero_point), scale * np.float32(LIMIT))
        source = self.add("Clip", f"{tensor}_cut", tensor, *bounds)
        return self.add("QuantizeLinear", f"{tensor}_q", source, scale, zero_point)


class OnnxRuntimeQdq(_UnsignedQdq):
    """ONNX Runtime fuses a ReLU only into uint8, needs integer biases, and has no INT8 HardSwish."""

    def rounded(self, tensor: str, for_convolution: bool) -> str:
        if not for_convolution:
            return super().rounded(tensor, for_convolution)
        scale, zero_point = self.grid(tensor)
        cut = self._cut(tensor, f"{tensor}_cut", int(zero_point) + LIMIT)
        return self.add("DequantizeLinear", f"{cut}_dq", cut, scale, zero_point)

    def _cut(self, tensor: str, result: str, most: int) -> str:
        return (
            self.integers(tensor)
            if most >= 255
            else self.add("Clip", result, self.integers(tensor), "", np.uint8(most))
        )

    def append(self, node: NodeProto, original: NodeProto) -> None:
        if node.op_type == "HardSwish" and original.input[0] in self.plan.gated:
            # The integers count from -3. Cut off at +3 and read at a sixth of the scale, they are the gate.
            (scale, zero_point), source = self.grid(original.input[0]), original.input[0]
            cut = self._cut(source, f"{source}_gate", 2 * int(zero_point))
            gate = self.add("DequantizeLinear", f"{source}_gate_dq", cut, scale / np.float32(6), np.uint8(0))
            node = helper.make_node("Mul", [node.input[0], gate], node.output, node.name)
        super().append(node, original)

    def quantize_weights(self, node: NodeProto, least_scales: np.ndarray | float = 0) -> np.ndarray:
        if len(node.input) < 3:
            return super().quantize_weights(node)
        bias, input_scale = self.constants[node.input[2]], np.float32(self.plan.scales[node.input[0]])
        # A channel whose weights have all but vanished could not hold its bias in 32 bits.
        scales = super().quantize_weights(node, np.abs(bias) / input_scale / _LARGEST_BIAS)
        integers, zeros = np.rint(bias / (input_scale * scales)).astype(np.int32), np.zeros_like(scales, np.int32)
        node.input[2] = self.add("DequantizeLinear", f"{node.input[1]}_bias", integers, input_scale * scales, zeros)
        return scales
