"""The table of scales from which MNN's converter makes a float ONNX graph INT8."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from supermarket.deploy.int8.tensor_scales import TensorScales
from supermarket.deploy.int8.weights import Int8Weights
from supermarket.models.utils.int8 import LIMIT


def _entry(name: str, scales: Sequence[float], zero_point: int = 0) -> list[dict[str, Any]]:
    limits = {"clamp_min": -LIMIT, "clamp_max": LIMIT}
    return [{"name": name, "bits": 8, "scales": scales, "zero_point": zero_point, **limits}]


def mnn_table(plan: TensorScales, per_channel: bool) -> dict[str, Any]:
    """MNN finds a convolution by the name of its result."""
    constants, layers = {tensor.name: tensor for tensor in plan.graph.initializer}, []
    for node in plan.with_int8_results():
        (source, name), result = node.input[:2], plan.result_of(node)
        weights = Int8Weights.of(numpy_helper.to_array(constants[name]), plan.scales[source], per_channel)
        layers.append(
            {
                "input": _entry(source, [plan.scales[source]]),
                "weight": _entry(name, weights.scales.tolist()),
                "output": _entry(
                    result, [plan.scales[result]], plan.steps_below_zero(result) - LIMIT if result in plan.gated else 0
                ),
            }
        )
    return {"version": "0.0.0", "algo": [{"type": 0, "quant_params": {"round_mode": 0, "layer": layers}}]}


def with_float_pooling(graph: GraphProto) -> GraphProto:
    """MNN 3.6 pools INT8 wrongly where signs differ, and writes out of bounds where a map is narrower than the window.

    Doubling before and halving after is exact, and keeps MNN from handing a scale on to the pooling.
    """
    nodes, factors = [], {"two": 2, "half": 0.5}
    for node in graph.node:
        if node.op_type != "MaxPool":
            nodes.append(node)
            continue
        source, result = node.input[0], node.output[0]
        pooling = helper.make_node("MaxPool", [f"{result}_doubled"], [f"{result}_pooled"])
        pooling.attribute.extend(node.attribute)
        nodes += [helper.make_node("Mul", [source, "two"], pooling.input), pooling]
        nodes.append(helper.make_node("Mul", [*pooling.output, "half"], [result]))
    constants = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in factors.items()]
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, [*graph.initializer, *constants])
