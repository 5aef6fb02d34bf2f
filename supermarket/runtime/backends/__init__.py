"""One runner for each back end. Each imports its library only when it is used."""

from importlib import import_module

from supermarket.runtime.backends.base import Runner

__all__ = ["BACKENDS", "Runner", "runner_class"]
BACKENDS = ("onnxruntime", "ncnn", "mnn", "openvino", "torchscript", "tensorrt")


def runner_class(backend: str) -> type[Runner]:
    return import_module(f"{__name__}.{backend}").RUNNER
