"""Exporting for ONNX Runtime."""

from collections.abc import Collection

from mmdeploy.utils import Backend
from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files
from supermarket.deploy.int8.onnx_graphs import save_int8_graph, scales_of_graph, weights_of
from supermarket.deploy.int8.qdq import OnnxRuntimeQdq
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.bundles.bundle import Bundle


class OnnxRuntimeConverter(Converter):
    """Writes one ONNX file, with Q/DQ nodes for INT8."""

    rewriters = Backend.ONNXRUNTIME
    has_int8 = True
    takes_graph_nms = True

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        return {"model": self.save_onnx(network, bundle, bundle.weights_precision)}

    @override
    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        path = self.save_onnx(network, bundle)
        scales = scales_of_graph(path, simulation, bundle)
        scales.reach_back()
        graph = OnnxRuntimeQdq(scales, simulation.per_channel).graph()
        return {"model": save_int8_graph(path, graph)}, weights_of(scales.with_int8_results())
