"""INT8 bundles on the real back ends."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache

import ncnn
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import NANO, random_checkpoint

import supermarket
from supermarket.deploy import deploy
from supermarket.deploy.int8 import ncnn_format
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.bundles.bundle import Bundle

HEAD = tuple(f"bbox_head.convs.{level}" for level in range(3))


@pytest.fixture(scope="module")
def exported(compressed, tmp_path_factory):
    """The chain's detector on a back end."""

    @cache
    def export(backend):
        if backend == "ncnn":
            return Bundle.read(compressed / "bundle")
        return deploy(f"configs/deploy/{backend}_int8.py", compressed / "best.pth", tmp_path_factory.mktemp(backend))

    return export


@pytest.fixture(scope="module")
def trained_scales(compressed):
    return build_model(read_checkpoint(compressed / "best.pth"), compressed).int8.input_scales()


@pytest.mark.parametrize("backend", ["ncnn", "onnxruntime", "openvino", "mnn", "tensorrt"])
def test_a_back_end_computes_what_was_simulated(exported, compressed, backend):
    bundle = exported(backend)
    trial = bundle.parity["precisions"]["int8"]
    assert max(trial["output_error"].values()) < 0.05 and trial["boxes_matched"] > 0.95
    assert bundle.float_layers == (HEAD if backend in ("onnxruntime", "mnn") else ())
    assert len(bundle.int8_layers + bundle.float_layers) == 60
    assert bundle.size_bytes < (0.6 if backend == "openvino" else 0.4) * (compressed / "best.pth").stat().st_size


@pytest.mark.parametrize("backend", ["ncnn", "onnxruntime"])
def test_a_float_unet_is_calibrated_and_keeps_its_score(cli, trained_unet, tmp_path, backend):
    options = ["int8.per_channel=False", "int8.float_layers=backbone.conv1"] if backend == "ncnn" else ["shape=square"]
    code, said, _ = cli(
        "deploy",
        f"configs/deploy/{backend}_int8.py",
        trained_unet / "best.pth",
        "--work-dir",
        "out",
        "--cfg-options",
        *options,
    )
    assert code == 0 and ("In floats: backbone.conv1." in said) == (backend == "ncnn")
    assert cli("test", "out", "--out", "m.json")[0] == 0
    scores = [json.loads(path.read_text())["mIoU"] for path in (tmp_path / "m.json", trained_unet / "metrics.json")]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_ncnn_holds_the_trained_scales_in_int8_layers(exported, trained_scales):
    bundle = exported("ncnn")
    convolutions = [line for line in bundle.path("model").read_text().splitlines() if line.startswith("Convolution")]
    assert Counter(" 8=2" in line or " 8=102" in line for line in convolutions) == {True: 60}
    assert "HardSwish" not in bundle.path("model").read_text() and any(" 8=102" in line for line in convolutions)
    stored = bundle.path("weights").read_bytes()
    assert all(np.float32(1 / scale).tobytes() in stored for scale in trained_scales.values())


@pytest.mark.parametrize("stem", [{"type": "Focus"}, {"type": "Conv", "kernel_size": 6, "stride": 2}])
def test_ncnns_blocked_stem_computes_the_same_integers(blocks, tmp_path, stem):
    """Its first two layers alone are INT8, so that nothing else can flip a rounding."""
    random_checkpoint(NANO, **{"model.backbone.layers.0": {**stem, "channels": 64}}).save(tmp_path / "a.pth")
    options = {"data": blocks, "parity_photos": 1, "int8.float_layers": ["*.layers.[2-9].*", "neck", "bbox_head"]}
    bundle = deploy("configs/deploy/ncnn_int8.py", tmp_path / "a.pth", tmp_path, options)
    assert len(bundle.int8_layers) == 2 and "Reorg blocks" in bundle.path("model").read_text()
    assert max(bundle.parity["precisions"]["int8"]["output_error"].values()) < 1e-3


def test_onnx_runtime_runs_integer_kernels(exported, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(exported("onnxruntime").path("model"), options)
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node)
    assert (kernels["QLinearConv"], kernels["QLinearMul"], kernels["Conv"]) == (57, 57, 3)


def test_openvino_runs_integer_kernels(exported):
    runner = BACKENDS.get("openvino")(exported("openvino"), "int8", "cpu", 1)
    runner(np.zeros((1, 64, 96, 3), np.uint8))
    layers = [
        op.get_rt_info() for op in runner.requests[1, 64, 96, 3].get_compiled_model().get_runtime_model().get_ops()
    ]
    kinds = [
        layer["runtimePrecision"].astype(str) for layer in layers if layer["layerType"].astype(str) == "Convolution"
    ]
    assert kinds == ["u8"] * 60


def test_mnn_lists_integer_convolutions(exported, tmp_path):
    command = [
        sys.executable,
        "-c",
        "import sys, _tools; _tools.mnnconvert(sys.argv)",
        "-f",
        "MNN",
        "--JsonFile",
        "m.json",
    ]
    subprocess.run(
        [*command, "--modelFile", exported("mnn").path("model")], cwd=tmp_path, check=True, capture_output=True
    )
    operators = json.loads((tmp_path / "m.json").read_text())["oplists"]
    assert Counter("symmetricQuan" in op["main"] for op in operators if op["type"] == "Convolution") == {
        True: 57,
        False: 3,
    }


def test_the_tensorrt_graph_keeps_its_rules_and_the_trained_scales(exported, trained_scales):
    """The rules are those of IQuantizeLayer and of explicit quantization in TensorRT's manual."""
    model = onnx.load(exported("tensorrt").path("int8"))
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    makers = {node.output[0]: node for node in model.graph.node}
    assert model.opset_import[0].version >= 13 and {node.domain for node in model.graph.node} == {""}
    for node in model.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            scale, zero_point = (constants[name] for name in node.input[1:])
            assert scale.dtype == np.float32 and (scale > 0).all()
            assert zero_point.dtype == np.int8 and zero_point.shape == scale.shape and not zero_point.any()
    found = []
    for node in model.graph.node:
        if node.op_type == "Conv":
            data, weights = (makers[name] for name in node.input[:2])
            quantizer, integers = makers[data.input[0]], constants[weights.input[0]]
            assert [n.op_type for n in (quantizer, data, weights)] == ["QuantizeLinear", *["DequantizeLinear"] * 2]
            assert constants[data.input[1]].shape == () and constants[data.input[1]] == constants[quantizer.input[1]]
            assert integers.dtype == np.int8 and integers.min() >= -127 and constants[node.input[2]].dtype == np.float32
            assert constants[weights.input[1]].shape == integers.shape[:1] and weights.attribute[0].i == 0
            found.append(constants[data.input[1]])
    np.testing.assert_array_equal(np.sort(found), np.sort(np.float32(list(trained_scales.values()))))


@pytest.mark.parametrize("channels", [32, 64])
def test_no_input_overflows_ncnns_winograd_kernel(tmp_path, channels):
    """With 64 channels, the largest sum is past its limit, and with 32 it is not."""
    kernel = np.ones((8, channels, 3, 3), np.float32) * np.where(np.arange(channels) % 4, 1, 0.1)[:, None, None]
    kernel, param, weights = kernel.astype(np.float32), tmp_path / "a.param", tmp_path / "a.bin"
    kernel[:, :, 0, 0] *= 0.9
    param.write_text(f"7767517\n2 2\nInput in 0 1 in\nConvolution conv 1 1 in out 0=8 1=3 6={kernel.size}\n")
    weights.write_bytes(bytes(4) + kernel.tobytes())
    ncnn_format.quantize_ncnn(param, weights, {"conv": kernel}, {"conv": 1 / 127}, per_channel=True)
    assert ("31=64" in param.read_text()) == (channels == 64)
    net, ones = ncnn.Net(), np.ones((channels, 10, 10), np.float32)
    net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
    assert not net.load_param(str(param)) and not net.load_model(str(weights))
    with net.create_extractor() as extractor:
        extractor.input("in", ncnn.Mat(ones))
        np.testing.assert_allclose(
            np.array(extractor.extract("out")[1]), np.rint(kernel[0] * 127).sum() / 127, rtol=1e-5
        )


def test_a_quantized_checkpoint_needs_no_data_and_also_exports_in_floats(cli, compressed, trained, tmp_path):
    for name, run in (("quantized", compressed), ("float", trained)):
        checkpoint = read_checkpoint(run / "best.pth")
        replace(checkpoint, trained_on=replace(checkpoint.trained_on, path="/gone")).save(tmp_path / f"{name}.pth")
    code, _, error = cli("deploy", "configs/deploy/ncnn_int8.py", "float.pth", "--work-dir", "out")
    assert code == 1 and "INT8 needs photos to calibrate on" in error
    assert cli("deploy", "configs/deploy/onnxruntime.py", "quantized.pth", "--work-dir", "out")[0] == 0
    assert not Bundle.read(tmp_path / "out").int8_layers
    assert cli("deploy", "configs/deploy/ncnn_int8.py", "quantized.pth", "--work-dir", "out")[0] == 0
    weights = [Bundle.read(folder).files["weights"]["sha256"] for folder in (tmp_path / "out", compressed / "bundle")]
    assert weights[0] == weights[1]


def test_an_int8_bundle_is_checked_on_another_machine(compressed, tmp_path, monkeypatch):
    folder = shutil.copytree(compressed / "bundle", tmp_path / "bundle")
    stored = json.loads((folder / "bundle.json").read_text())
    stored["parity"]["machine"] = "another"
    (folder / "bundle.json").write_text(json.dumps(stored))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert ", int8, " in supermarket.load(folder).runs_on
