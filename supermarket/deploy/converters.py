"""One converter for each back end. Each writes into a scratch folder, and returns its files by role."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from supermarket.deploy.graph import Graph
from supermarket.errors import UserError
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.runtime.backends import runner_class
from supermarket.runtime.backends.base import FLOAT16, FLOAT32, require
from supermarket.runtime.bundles.bundle import Bundle

Model = YOLOv5Detector | Segmentor
Files = dict[str, Path]


def _run_tool(name: str, command: list[str], folder: Path, files: Files) -> Files:
    """Converters crash, chatter and exit with 0 after failing, so each gets a process, and its files are looked for."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode or not all(path.is_file() for path in files.values()):
        last_lines = " ".join((done.stdout + done.stderr).splitlines()[-3:])
        raise UserError(f"{name} could not convert the model (exit code {done.returncode}): {last_lines}")
    return files


def to_onnx(model: Model, bundle: Bundle, precision: str = FLOAT32) -> Path:
    path = bundle.folder / f"{precision}.onnx"
    Graph(model, bundle, getattr(torch, precision)).save_onnx(path)
    return path


def to_onnxruntime(model: Model, bundle: Bundle) -> Files:
    return {"model": to_onnx(model, bundle, bundle.weights_precision)}


def to_tensorrt(model: Model, bundle: Bundle) -> Files:
    """A graph's types decide its engine's precision, so the device gets one to fall back on."""
    return {precision: to_onnx(model, bundle, precision) for precision in (FLOAT32, FLOAT16)}


def to_torchscript(model: Model, bundle: Bundle) -> Files:
    graph, path = Graph(model, bundle), bundle.folder / "model.torchscript"
    graph.save_torchscript(path, stored_as=getattr(torch, bundle.weights_precision))
    return {"model": path}


def to_ncnn(model: Model, bundle: Bundle) -> Files:
    graph = Graph(model, bundle)
    graph.save_torchscript(bundle.folder / "model.pt")
    return torchscript_to_ncnn(graph)


def torchscript_to_ncnn(graph: Graph) -> Files:
    program, bundle = require("pnnx", "ncnn").EXEC_PATH, graph.bundle
    # Shapes that differ between two examples are left open.
    examples = {"inputshape": graph.example(), **({} if bundle.input_wh else {"inputshape2": graph.example((4, 7))})}
    shapes = [f"{key}=[{','.join(map(str, example.shape))}]" for key, example in examples.items()]
    command = [program, "model.pt", *shapes, f"fp16={int(bundle.weights_precision == FLOAT16)}"]
    files = {"model": bundle.folder / "model.ncnn.param", "weights": bundle.folder / "model.ncnn.bin"}
    return _run_tool("pnnx", command, bundle.folder, files)


def to_mnn(model: Model, bundle: Bundle) -> Files:
    return onnx_to_mnn(to_onnx(model, bundle), *["--fp16"] * (bundle.weights_precision == FLOAT16))


def onnx_to_mnn(source: Path, *flags: str) -> Files:
    # MNN's own command installs a logging package and contacts its service. The function under it does neither.
    command = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)", "--framework", "ONNX"]
    command += ["--modelFile", source.name, "--MNNModel", "model.mnn", *flags]
    return _run_tool("MNN", command, source.parent, {"model": source.with_name("model.mnn")})


def to_openvino(model: Model, bundle: Bundle) -> Files:
    return onnx_to_openvino(to_onnx(model, bundle), halve=bundle.weights_precision == FLOAT16)


def onnx_to_openvino(source: Path, halve: bool = False) -> Files:
    openvino, path = runner_class("openvino").library(), source.with_name("model.xml")
    openvino.save_model(openvino.Core().read_model(source), path, compress_to_fp16=halve)
    return {"model": path, "weights": path.with_suffix(".bin")}


CONVERTERS: dict[str, Callable[[Model, Bundle], Files]] = {
    "onnxruntime": to_onnxruntime,
    "ncnn": to_ncnn,
    "mnn": to_mnn,
    "openvino": to_openvino,
    "torchscript": to_torchscript,
    "tensorrt": to_tensorrt,
}
