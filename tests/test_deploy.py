"""Exports to the real back ends, and what guards them."""

import json
import os
import shutil
import sys
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from support import NANO, tiny_options

import supermarket
from supermarket.deploy import deploy
from supermarket.deploy.backends import converter_of
from supermarket.deploy.backends.ncnn import NcnnConverter
from supermarket.deploy.backends.onnxruntime import OnnxRuntimeConverter
from supermarket.engine import train
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.errors import UserError
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.bundles.bundle import Bundle

CPU_BACKENDS = [backend for backend in BACKENDS if backend != "tensorrt"]
ONNX = "configs/deploy/onnxruntime.py"


def assert_same_boxes(found, expected, pixels=0.05):
    assert len(expected) and found.labels == expected.labels
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=pixels)


@pytest.fixture
def photo(blocks):
    return cv2.imread(str(blocks.parent / "images/val/1.png"))


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize(("model", "metric"), [("detector", "mAP"), ("unet", "mIoU")])
def test_a_bundle_scores_as_its_checkpoint(cli, bundle_of, trained, trained_unet, tmp_path, backend, model, metric):
    copy = shutil.copytree(bundle_of(model, backend), tmp_path / "商店 bundle")
    assert cli("test", copy, "--out", "m.json", "--precision", "float32")[0] == 0
    expected = json.loads(({"detector": trained, "unet": trained_unet}[model] / "metrics.json").read_text())
    assert json.loads((tmp_path / "m.json").read_text())[metric] == pytest.approx(expected[metric], abs=1e-3)
    parity = json.loads((copy / "bundle.json").read_text())["parity"]
    assert parity["photos"] == 24 and max(parity["precisions"]["float32"]["output_error"].values()) < 1e-3
    assert parity["precisions"]["float32"]["summary"].endswith(("boxes match", "of pixels are equal"))


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_any_aspect_ratio_gets_the_least_padding_and_the_same_boxes(bundle_of, trained, photo, backend):
    ours = supermarket.load(bundle_of("detector", backend), precision="float32", img_size=192)
    theirs = supermarket.load(trained / "best.pth", img_size=192, conf=0.05)
    wide = np.hstack([photo, photo[:, ::-1]])
    assert ours.prepare(wide).pixels[0].shape == (64, 192, 3)
    for found, image in zip(
        ours.with_settings(conf=0.05).map([wide, wide.swapaxes(0, 1)]), [wide, wide.swapaxes(0, 1)], strict=True
    ):
        assert_same_boxes(found, theirs(image))


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_a_half_size_fixed_shape_fcn_takes_batches(outlined_blocks, tmp_path_factory, tmp_path, photo, backend):
    run = tmp_path_factory.getbasetemp() / "fcn"
    if not run.exists():
        options = tiny_options(outlined_blocks, run, 8, encoder_weights=None)
        train("configs/fcn_supermarket.py", {**options, "model.decode_head.upsample": "transposed"})
    options = {"precision": "float16", "shape": "rectangle", "batch_size": 2}
    bundle = deploy(f"configs/deploy/{backend}.py", run / "best.pth", tmp_path, options)
    assert bundle.input_wh == (96, 64) and bundle.size_bytes < 0.6 * (run / "best.pth").stat().st_size
    expected = supermarket.load(run / "best.pth")(photo).mask
    found = list(supermarket.load(tmp_path).map([photo, photo, photo.swapaxes(0, 1)]))
    assert (found[1].mask == expected).mean() > 0.99 and found[2].mask.shape == (192, 128)
    with pytest.raises(UserError, match="takes only 96x64"):
        supermarket.load(tmp_path, img_size=128)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", list(BACKENDS))
def test_mmdeploy_rewrites_focus(bundle_of, trained, tmp_path, backend):
    def operators(path):
        nodes = onnx.load(path).graph.node
        stem = next(node for node in nodes if node.op_type == "Conv")
        kernel = next(attribute.ints for attribute in stem.attribute if attribute.name == "kernel_shape")
        return Counter(node.op_type for node in nodes)["Slice"], kernel[0]

    bundle = replace(Bundle.read(bundle_of("detector", "onnxruntime")), backend=backend)
    graph = converter_of(backend).graph(build_model(read_checkpoint(trained / "best.pth"), trained), bundle)
    torch.onnx.export(graph, graph.example(), tmp_path / "plain.onnx", dynamo=False)
    graph.save_onnx(tmp_path / "rewritten.onnx", simplify=False)
    assert operators(tmp_path / "plain.onnx") == (6, 3)
    expected = {"onnxruntime": (4, 3), "tensorrt": (4, 3), "ncnn": (0, 3)}.get(backend, (0, 6))
    assert operators(tmp_path / "rewritten.onnx") == expected


def test_the_onnx_is_folded_plain_and_dynamic(bundle_of):
    bundle = Bundle.read(bundle_of("detector", "tensorrt"))
    for precision, kind in (("float32", onnx.TensorProto.FLOAT), ("float16", onnx.TensorProto.FLOAT16)):
        graph = onnx.load(bundle.path(precision)).graph
        assert {node.domain for node in graph.node} == {""} and bundle.parity["precisions"][precision]["passed"]
        assert not {node.op_type for node in graph.node} & {"BatchNormalization", "Shape"}
        assert {weight.data_type for weight in graph.initializer if len(weight.dims) == 4} == {kind}
        assert [bool(side.dim_param) for side in graph.input[0].type.tensor_type.shape.dim] == [True, False, True, True]


def test_a_six_by_six_stem_exports_and_no_data_means_drawn_photos(cli, blocks, tmp_path):
    stem = {"type": "Conv", "channels": 64, "kernel_size": 6, "stride": 2}
    data = shutil.copytree(blocks.parent, tmp_path / "data")
    run = train(NANO, tiny_options(data, tmp_path / "run", 1, **{"model.backbone.layers.0": stem}))
    shutil.rmtree(data)
    code, said, _ = cli("deploy", "configs/deploy/ncnn.py", NANO, run / "best.pth", "--work-dir", "out")
    assert code == 0 and "drawn demo photos" in said
    assert Bundle.read(tmp_path / "out").parity["data"] == "drawn demo photos"


@pytest.mark.parametrize("class_aware", [False, True])
def test_nms_in_the_graph_equals_the_hosts(bundle_of, trained, photo, class_aware):
    options = {"nms.in_graph": True, "nms.conf": 0.002, "nms.class_aware": class_aware, "batch_size": 2}
    folder = bundle_of("detector", "onnxruntime", **options)
    ours, seen = supermarket.load(folder), []
    theirs = supermarket.load(trained / "best.pth", conf=0.002, class_aware=class_aware)
    for found, image in zip(ours.map([photo, photo[::-1]]), [photo, photo[::-1]], strict=True):
        expected = theirs(image)
        assert_same_boxes(found.select(found.scores > 0.05), expected.select(expected.scores > 0.05))
        seen.append(len(found) / len(expected))
    # The host clips boxes to the photo before NMS, which changes a few weak ones at its edge.
    assert seen == pytest.approx([1, 1], abs=0.2)
    pixels = ours.prepare(photo).pixels[0][None]
    assert len(ours.infer(pixels)[0].boxes) < len(theirs.infer(pixels)[0].boxes) / 2
    assert_same_boxes(ours.with_settings(conf=0.001)(photo), theirs.with_settings(conf=0.001)(photo))


to_onnxruntime, to_ncnn = OnnxRuntimeConverter().convert, NcnnConverter().convert


def damage_a_level(model, bundle):
    path = to_onnxruntime(model, bundle)["model"]
    graph = onnx.load(path)
    weight = next(item for item in graph.graph.initializer if item.name.endswith("bbox_head.convs.1.weight"))
    weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * 0.9).tobytes()
    onnx.save(graph, path)
    return {"model": path}


def freeze_the_shape(model, bundle):
    return to_onnxruntime(model, replace(bundle, input_wh=(96, 64)))


def write_an_unknown_layer(model, bundle):
    files = to_ncnn(model, bundle)
    files["model"].write_text(files["model"].read_text().replace("Interp ", "aten::odd ", 1))
    return files


@pytest.mark.parametrize(
    ("backend", "converter", "cause"),
    [
        ("onnxruntime", damage_a_level, "the output stride16 is off by"),
        ("onnxruntime", freeze_the_shape, "invalid dimensions"),
        ("ncnn", write_an_unknown_layer, "aten::odd"),
    ],
)
def test_a_broken_conversion_is_caught_and_the_earlier_bundle_kept(
    cli, bundle_of, trained, tmp_path, monkeypatch, backend, converter, cause
):
    earlier = shutil.copytree(bundle_of("unet", "onnxruntime"), tmp_path / "earlier")
    before = {file.name: file.read_bytes() for file in earlier.iterdir()}
    monkeypatch.setattr(type(converter_of(backend)), "convert", staticmethod(converter))
    folders = [earlier, tmp_path / "new"] if converter is damage_a_level else [earlier]
    for folder in folders:
        code, _, error = cli("deploy", f"configs/deploy/{backend}.py", trained / "best.pth", "--work-dir", folder)
        assert code == 1 and cause in error
    assert {file.name: file.read_bytes() for file in earlier.iterdir()} == before and not (tmp_path / "new").exists()


def test_a_new_export_replaces_only_the_earlier_bundles_files(bundle_of, trained, tmp_path):
    folder = shutil.copytree(bundle_of("unet", "ncnn"), tmp_path / "bundle")
    (folder / "float32.onnx").write_text("mine")
    bundle = deploy(ONNX, str(trained / "best.pth"), str(folder), {"parity_photos": 1})
    assert {path.name for path in folder.glob("[!.]*")} == {
        "bundle.json",
        "float32.onnx",
        *(file["name"] for file in bundle.files.values()),
    }
    assert (folder / "float32.onnx").read_text() == "mine"


@pytest.mark.parametrize(
    ("config", "option", "cause"),
    [
        ("ncnn", "nms.in_graph=True", "runs on the host"),
        ("onnxruntime", "nms.type=soft", "standard, diou, cluster"),
        ("onnxruntime", "nms.iuo=0.5", "Did you mean 'iou'"),
        ("onnxruntime", "shape=100,64", "that 32 divides"),
        ("onnxruntime", "precision=int4", "float32, float16"),
        ("../yolov5n_supermarket", "seed=1", "is not a deploy config"),
    ],
)
def test_config_mistakes_are_named(cli, trained, config, option, cause):
    config = os.path.normpath(f"configs/deploy/{config}.py")
    code, _, error = cli("deploy", config, trained / "best.pth", "--work-dir", "out", "--cfg-options", option)
    assert code == 1 and cause in error


@pytest.mark.parametrize(("backend", "module"), [("ncnn", "ncnn"), ("mnn", "MNN"), ("openvino", "openvino")])
def test_a_missing_back_end_names_its_extra(cli, trained, monkeypatch, backend, module):
    monkeypatch.setitem(sys.modules, module, None)
    code, _, error = cli("deploy", f"configs/deploy/{backend}.py", trained / "best.pth", "--work-dir", "out")
    assert code == 1 and f'pip install ".[{backend}]"' in error


def test_the_official_file_exports_directly(shared_data, tmp_path):
    weights, photo = shared_data / "weights/yolov5n.pt", next((shared_data / "coco64/images").rglob("*.jpg"))
    deploy(ONNX, weights, tmp_path, {"data": shared_data / "coco64", "parity_photos": 4})
    assert_same_boxes(supermarket.load(tmp_path, conf=0.1)(photo), supermarket.load(weights, conf=0.1)(photo))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("in_graph", [False, True])
def test_tensorrt_on_a_gpu(bundle_of, trained, photo, in_graph):
    pytest.importorskip("tensorrt")
    folder = bundle_of("detector", "tensorrt", **{"nms.in_graph": in_graph})
    assert Bundle.read(folder).parity["run_by"].startswith("tensorrt")
    for image in (photo, photo.swapaxes(0, 1)):
        expected = supermarket.load(trained / "best.pth", device="cpu")(image)
        assert_same_boxes(supermarket.load(folder, precision="float32")(image), expected)
