"""Exporting for MNN."""

import sys
from collections.abc import Collection
from pathlib import Path

from typing_extensions import override

from supermarket.deploy.backends.base import Converter, Files, run_tool
from supermarket.deploy.int8.mnn_table import mnn_table, with_float_pooling
from supermarket.deploy.int8.onnx_graphs import save_int8_graph, scales_of_graph, weights_of
from supermarket.models import Network
from supermarket.models.utils.int8 import Int8Simulation
from supermarket.runtime.backends.base import FLOAT16
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.support.files import write_json


class MnnConverter(Converter):
    """Writes an MNN file, from ONNX. mmdeploy has no rewriters of its own for MNN."""

    has_int8 = True

    @override
    def convert(self, network: Network, bundle: Bundle) -> Files:
        flags = ["--fp16"] if bundle.weights_precision == FLOAT16 else []
        return _from_onnx(self.save_onnx(network, bundle), flags)

    @override
    def convert_int8(
        self, network: Network, simulation: Int8Simulation, bundle: Bundle
    ) -> tuple[Files, Collection[str]]:
        path = self.save_onnx(network, bundle)
        scales = scales_of_graph(path, simulation, bundle)
        scales.reach_back()
        write_json(path.with_name("scales.json"), mnn_table(scales, simulation.per_channel))
        source = save_int8_graph(path, with_float_pooling(scales.graph))
        files = _from_onnx(source, ["--compressionParamsFile", "scales.json"])
        return files, weights_of(scales.with_int8_results())


def _from_onnx(source: Path, flags: list[str]) -> Files:
    # MNN's own command installs a logging package and contacts its service. The function under it does neither.
    command = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)", "--framework", "ONNX"]
    command += ["--modelFile", source.name, "--MNNModel", "model.mnn", *flags]
    return run_tool("MNN", command, source.parent, {"model": source.with_name("model.mnn")})
