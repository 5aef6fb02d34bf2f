"""Exporting for ncnn."""

from collections.abc import Collection

import torch
from mmdeploy.utils import Backend
from torch import nn
from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files, run_tool
from supermarket.deploy.graph import Graph
from supermarket.deploy.int8.ncnn_format import quantize_ncnn
from supermarket.deploy.int8.onnx_graphs import input_scales
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import FLOAT16, require
from supermarket.runtime.bundles.bundle import Bundle

_TRACED = "model.pt"


class NcnnConverter(Converter):
    """Writes ncnn's two files with pnnx, from TorchScript. mmdeploy's wheel has no converter for ncnn."""

    rewriters = Backend.NCNN
    has_int8 = True
    takes_graph_decoding = False

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        graph = self.graph(network, bundle)
        graph.save_torchscript(bundle.folder / _TRACED)
        return _run_pnnx(graph)

    @override
    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        graph = self.graph(network, bundle)
        traced = graph.save_torchscript(bundle.folder / _TRACED)
        files = _run_pnnx(graph)
        scales = input_scales(simulation)
        kernel_names = {f"{name}.weight" for name, layer in graph.named_modules() if isinstance(layer, nn.Conv2d)}
        kernels = {name: weight.numpy() for name, weight in traced.state_dict().items() if name in kernel_names}
        quantize_ncnn(files["model"], files["weights"], kernels, scales, simulation.per_channel)
        return files, scales


def _run_pnnx(graph: Graph) -> Files:
    """Convert the traced graph in the bundle's folder, and return ncnn's files."""
    bundle = graph.bundle
    command = [require("pnnx", "ncnn").EXEC_PATH, _TRACED, f"inputshape={_shape_of(graph.example())}"]
    if not bundle.input_wh:  # Sides that differ between two examples are left open.
        command.append(f"inputshape2={_shape_of(graph.example(strides_wh=(4, 7)))}")
    command.append("fp16=1" if bundle.weights_precision == FLOAT16 else "fp16=0")
    files = {"model": bundle.folder / "model.ncnn.param", "weights": bundle.folder / "model.ncnn.bin"}
    return run_tool("pnnx", command, bundle.folder, files)


def _shape_of(example: torch.Tensor) -> str:
    return f"[{','.join(map(str, example.shape))}]"
