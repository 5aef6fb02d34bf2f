"""The back-end seam: the libraries that run a bundle. This is the half that needs no torch."""

from supermarket.runtime.backends.base import Runner
from supermarket.support.plugins import PluginRegistry

__all__ = ["BACKENDS", "Runner"]

BACKENDS: PluginRegistry[Runner] = PluginRegistry(
    "back end",
    "supermarket.backends",
    {
        "onnxruntime": "supermarket.runtime.backends.onnxruntime:OnnxRuntimeRunner",
        "ncnn": "supermarket.runtime.backends.ncnn:NcnnRunner",
        "mnn": "supermarket.runtime.backends.mnn:MnnRunner",
        "openvino": "supermarket.runtime.backends.openvino:OpenVinoRunner",
        "torchscript": "supermarket.runtime.backends.torchscript:TorchScriptRunner",
        "tensorrt": "supermarket.runtime.backends.tensorrt:TensorRtRunner",
    },
)
