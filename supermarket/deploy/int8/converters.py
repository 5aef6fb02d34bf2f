"""One INT8 converter for each back end. Each returns its files by role, and the weights that it computes in INT8."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import onnx
from onnx import GraphProto, NodeProto
from torch import nn

from supermarket.deploy import converters
from supermarket.deploy.converters import Files, Model
from supermarket.deploy.graph import Graph
from supermarket.deploy.int8.mnn_table import mnn_table, with_float_pooling
from supermarket.deploy.int8.ncnn_format import quantize_ncnn
from supermarket.deploy.int8.qdq import OnnxRuntimeQdq, OpenVinoQdq, SignedQdq
from supermarket.deploy.int8.tensor_scales import TensorScales
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import INT8
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.support.files import write_json

Converted = tuple[Files, Collection[str]]


def weights_name(layer: str) -> str:
    """The name that a layer's weights have in a traced ``Graph``."""
    return f"model.{layer}.weight"


def _input_scales(simulation: Int8Simulation) -> dict[str, float]:
    return {weights_name(layer): scale for layer, scale in simulation.input_scales().items()}


def _float_graph(model: Model, simulation: Int8Simulation, bundle: Bundle) -> tuple[Path, TensorScales]:
    path = converters.to_onnx(model, bundle)
    black = min(-mean / std for mean, std in zip(bundle.mean, bundle.std, strict=True))
    return path, TensorScales(onnx.load(path).graph, _input_scales(simulation), least_input=black)


def _saved_beside(path: Path, graph: GraphProto) -> Path:
    model = onnx.load(path)
    model.graph.CopyFrom(graph)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path.with_stem(INT8))
    return path.with_stem(INT8)


def _weights_of(convolutions: Iterable[NodeProto]) -> list[str]:
    return [node.input[1] for node in convolutions]


def to_onnxruntime(model: Model, simulation: Int8Simulation, bundle: Bundle) -> Converted:
    path, plan = _float_graph(model, simulation, bundle)
    plan.reach_back()
    graph = OnnxRuntimeQdq(plan, simulation.per_channel).graph()
    return {"model": _saved_beside(path, graph)}, _weights_of(plan.with_int8_results())


def to_tensorrt(model: Model, simulation: Int8Simulation, bundle: Bundle) -> Converted:
    path, plan = _float_graph(model, simulation, bundle)
    return {INT8: _saved_beside(path, SignedQdq(plan, simulation.per_channel).graph())}, _weights_of(plan.convolutions)


def to_openvino(model: Model, simulation: Int8Simulation, bundle: Bundle) -> Converted:
    path, plan = _float_graph(model, simulation, bundle)
    plan.reach_back(only_copies=True)
    graph = OpenVinoQdq(plan, simulation.per_channel).graph()
    return converters.onnx_to_openvino(_saved_beside(path, graph)), _weights_of(plan.convolutions)


def to_mnn(model: Model, simulation: Int8Simulation, bundle: Bundle) -> Converted:
    path, plan = _float_graph(model, simulation, bundle)
    plan.reach_back()
    write_json(path.with_name("scales.json"), mnn_table(plan, simulation.per_channel))
    source = _saved_beside(path, with_float_pooling(plan.graph))
    return converters.onnx_to_mnn(source, "--compressionParamsFile", "scales.json"), _weights_of(
        plan.with_int8_results()
    )


def to_ncnn(model: Model, simulation: Int8Simulation, bundle: Bundle) -> Converted:
    graph, scales = Graph(model, bundle), _input_scales(simulation)
    traced = graph.save_torchscript(bundle.folder / "model.pt")
    files = converters.torchscript_to_ncnn(graph)
    layers = {f"{name}.weight" for name, layer in graph.named_modules() if isinstance(layer, nn.Conv2d)}
    kernels = {name: weight.numpy() for name, weight in traced.state_dict().items() if name in layers}
    quantize_ncnn(files["model"], files["weights"], kernels, scales, simulation.per_channel)
    return files, scales


INT8_CONVERTERS: dict[str, Callable[[Model, Int8Simulation, Bundle], Converted]] = {
    "onnxruntime": to_onnxruntime,
    "ncnn": to_ncnn,
    "mnn": to_mnn,
    "openvino": to_openvino,
    "tensorrt": to_tensorrt,
}
