"""Exporting for TensorRT, which builds its engine on the device."""

from collections.abc import Collection

from mmdeploy.utils import Backend
from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files
from supermarket.deploy.int8.onnx_graphs import save_int8_graph, scales_of_graph, weights_of
from supermarket.deploy.int8.qdq import SignedQdq
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import FLOAT16, FLOAT32, INT8
from supermarket.runtime.bundles.bundle import Bundle


class TensorRtConverter(Converter):
    """Writes ONNX without plugins. A graph's types decide its engine's precision, so there is a file for each."""

    rewriters = Backend.TENSORRT
    has_int8 = True
    takes_graph_nms = True
    stand_in = "onnxruntime"

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        return {precision: self.save_onnx(network, bundle, precision) for precision in (FLOAT32, FLOAT16)}

    @override
    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        path = self.save_onnx(network, bundle)
        scales = scales_of_graph(path, simulation, bundle)
        graph = SignedQdq(scales, simulation.per_channel).graph()
        return {INT8: save_int8_graph(path, graph)}, weights_of(scales.convolutions)
