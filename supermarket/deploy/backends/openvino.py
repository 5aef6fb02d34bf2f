"""Exporting for OpenVINO."""

from collections.abc import Collection
from pathlib import Path

from mmdeploy.utils import Backend
from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files
from supermarket.deploy.int8.onnx_graphs import save_int8_graph, scales_of_graph, weights_of
from supermarket.deploy.int8.qdq import OpenVinoQdq
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import FLOAT16
from supermarket.runtime.backends.openvino import OpenVinoRunner
from supermarket.runtime.bundles.bundle import Bundle


class OpenVinoConverter(Converter):
    """Writes OpenVINO's own two files, from ONNX."""

    rewriters = Backend.OPENVINO
    has_int8 = True

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        return _from_onnx(self.save_onnx(network, bundle), in_float16=bundle.weights_precision == FLOAT16)

    @override
    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        path = self.save_onnx(network, bundle)
        scales = scales_of_graph(path, simulation, bundle)
        scales.reach_back(only_copies=True)
        graph = OpenVinoQdq(scales, simulation.per_channel).graph()
        return _from_onnx(save_int8_graph(path, graph), in_float16=False), weights_of(scales.convolutions)


def _from_onnx(source: Path, in_float16: bool) -> Files:
    openvino = OpenVinoRunner.library()
    path = source.with_name("model.xml")
    openvino.save_model(openvino.Core().read_model(source), path, compress_to_fp16=in_float16)
    return {"model": path, "weights": path.with_suffix(".bin")}
