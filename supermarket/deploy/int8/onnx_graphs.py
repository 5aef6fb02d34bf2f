"""The steps that the INT8 converters share, from a network's scales to a quantized ONNX file."""

from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import GraphProto, NodeProto

from supermarket.deploy.int8.tensor_scales import TensorScales
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import Bundle


def weights_name(layer: str) -> str:
    """Return the name that a layer's weights have in a traced ``Graph``."""
    return f"model.{layer}.weight"


def input_scales(simulation: Int8Simulation) -> dict[str, float]:
    """Return the size of one step of each INT8 layer's input, by the ``weights_name`` of the layer."""
    return {weights_name(layer): scale for layer, scale in simulation.input_scales().items()}


def scales_of_graph(path: Path, simulation: Int8Simulation, bundle: Bundle) -> TensorScales:
    """Return the float ONNX graph in ``path`` with the scales that ``simulation`` gives its tensors."""
    black = min(-mean / std for mean, std in zip(bundle.mean, bundle.std, strict=True))
    return TensorScales(onnx.load(path).graph, input_scales(simulation), min_input=black)


def save_int8_graph(float_path: Path, graph: GraphProto) -> Path:
    """Check ``graph``, write it beside the float ONNX file that it was made from, and return the new file."""
    model = onnx.load(float_path)
    model.graph.CopyFrom(graph)
    onnx.checker.check_model(model, full_check=True)
    path = float_path.with_stem(INT8)
    onnx.save(model, path)
    return path


def weights_of(convolutions: Iterable[NodeProto]) -> list[str]:
    """Return the names of these nodes' weights."""
    return [node.input[1] for node in convolutions]
