"""The table of scales from which MNN's converter makes a float ONNX graph INT8."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from supermarket.deploy.int8.tensor_scales import TensorScales
from supermarket.deploy.int8.weights import Int8Weights
from supermarket.models.utils.int8 import LIMIT


def _entry(name: str, scales: Sequence[float], zero_point: int = 0) -> list[dict[str, Any]]:
    """Return how one tensor is quantized, in the table's form."""
    limits = {"clamp_min": -LIMIT, "clamp_max": LIMIT}
    return [{"name": name, "bits": 8, "scales": scales, "zero_point": zero_point, **limits}]


def mnn_table(plan: TensorScales, per_channel: bool) -> dict[str, Any]:
    """Return the JSON document that MNN's converter takes as ``--compressionParamsFile``.

    MNN finds a convolution by the name of its result, so only those with a quantized result are listed.
    """
    constants = {tensor.name: tensor for tensor in plan.graph.initializer}
    layers = []
    for node in plan.with_int8_results():
        source, name = node.input[:2]
        result = plan.result_of(node)
        weights = Int8Weights.of(numpy_helper.to_array(constants[name]), plan.scales[source], per_channel)
        zero_point = plan.steps_below_zero(result) - LIMIT if result in plan.gated else 0
        layers.append(
            {
                "input": _entry(source, [plan.scales[source]]),
                "weight": _entry(name, weights.scales.tolist()),
                "output": _entry(result, [plan.scales[result]], zero_point),
            }
        )
    return {"version": "0.0.0", "algo": [{"type": 0, "quant_params": {"round_mode": 0, "layer": layers}}]}


def with_float_pooling(graph: GraphProto) -> GraphProto:
    """Return an equal graph whose max pooling MNN leaves in floats.

    MNN 3.6 pools INT8 wrongly where signs differ, and writes out of bounds where a map is narrower than the window.
    Doubling before and halving after is exact, and keeps MNN from handing a scale on to the pooling.
    """
    nodes = []
    for node in graph.node:
        if node.op_type != "MaxPool":
            nodes.append(node)
            continue
        result = node.output[0]
        doubling = helper.make_node("Mul", [node.input[0], "two"], [f"{result}_doubled"])
        pooling = helper.make_node("MaxPool", doubling.output, [f"{result}_pooled"])
        pooling.attribute.extend(node.attribute)
        halving = helper.make_node("Mul", [pooling.output[0], "half"], [result])
        nodes += [doubling, pooling, halving]
    two = numpy_helper.from_array(np.array(2, np.float32), "two")
    half = numpy_helper.from_array(np.array(0.5, np.float32), "half")
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, [*graph.initializer, two, half])
