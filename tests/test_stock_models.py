"""mmdet's and mmseg's own configs, shrunk, from training to a bundle."""

import json
import os
import subprocess
import threading
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import DefaultScope
from support import BLOCK_COLOURS, edge_command, read_lines, tiny_flags, tiny_options, write_text

import supermarket
from supermarket.deploy import deploy
from supermarket.engine import load_config, prepare_config, train
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import build_network, read_checkpoint
from supermarket.engine.checkpoints.transfer import transfer_weights
from supermarket.engine.tuning import tune
from supermarket.errors import UserError

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

CONFIGS = {
    "rtmdet": """
_base_ = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
model = dict(
    backbone=dict(init_cfg=None, widen_factor=0.125),
    neck=dict(in_channels=[32, 64, 128], out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32, stacked_convs=1),
)
""",
    "fcos": """
_base_ = "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"
model = dict(
    backbone=dict(init_cfg=None, depth=18, base_channels=8),
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, stacked_convs=1),
)
""",
    "segformer": """
_base_ = "mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py"
model = dict(backbone=dict(init_cfg=None, num_layers=[1, 1, 1, 1]), decode_head=dict(channels=16))
""",
    "deeplab": """
_base_ = "mmseg::deeplabv3plus/deeplabv3plus_r18-d8_4xb2-80k_cityscapes-512x1024.py"
model = dict(
    pretrained=None,
    backbone=dict(base_channels=8, stem_channels=8),
    decode_head=dict(c1_in_channels=8, in_channels=64, channels=16),
    auxiliary_head=dict(in_channels=32, channels=16),
)
""",
}
EPOCHS = {"rtmdet": 35, "fcos": 1, "segformer": 3, "deeplab": 3}


@pytest.fixture(autouse=True)
def only_local_downloads(monkeypatch, tmp_path):
    download = torch.hub.download_url_to_file

    def download_locally(url, *arguments, **settings):
        if not url.startswith("http://127.0.0.1:"):
            pytest.fail(f"A test would download {url}.")
        download(url, *arguments, **settings)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download_locally)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch_home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def run_of(blocks, outlined_blocks, made_once):
    """The work dir of a model of ``CONFIGS``, trained once. Its config is ``../NAME.py``."""

    def fill(name, folder):
        data = blocks if "mmdet" in CONFIGS[name] else outlined_blocks
        options = {"train_cfg.val_interval": 100, "train_dataloader.num_workers": 0, "val_dataloader.num_workers": 0}
        options |= {"precision": "float32", "default_hooks.report": None}
        options["stock.from_scratch.optimizer.lr"] = 0.008
        train(config_file(folder, name), tiny_options(data, folder / "run", EPOCHS[name], **options))

    return lambda name: made_once(f"stock_{name}", partial(fill, name)) / "run"


def config_file(folder, name, more=""):
    return write_text(folder / f"{name}.py", CONFIGS[name] + more)


def network_of(config, class_count=3):
    model = config.model
    model.get("bbox_head", model.get("decode_head")).num_classes = class_count
    return build_network(model)


def librarys_own(name, folder, class_count):
    """The model as mmdet or mmseg builds it from the same file."""
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS

    model = Config.fromfile(config_file(folder, name)).model
    model.get("bbox_head", model.get("decode_head")).num_classes = class_count
    model.pop("auxiliary_head", None)
    model.data_preprocessor.pop("size", None)
    with DefaultScope.overwrite_default_scope(model._scope_):
        return revert_sync_batchnorm(MODELS.build(model)).eval()


def librarys_prediction(name, run, folder, photo):
    from mmdet.structures import DetDataSample
    from mmseg.structures import SegDataSample

    checkpoint = read_checkpoint(run / "last.pth")
    model = librarys_own(name, folder, len(checkpoint.class_names))
    model.load_state_dict(checkpoint.state_dict)
    shape = photo.shape[:2]
    kind = DetDataSample if "mmdet" in CONFIGS[name] else SegDataSample
    sample = kind(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)})
    with torch.no_grad():
        return model.test_step({"inputs": [torch.from_numpy(photo).permute(2, 0, 1)], "data_samples": [sample]})[0]


@pytest.fixture
def photo(blocks):
    """BGR, at the size that the models take, so that neither side resizes or pads it."""
    return cv2.resize(cv2.imread(str(blocks.parent / "images/val/1.png")), (96, 64), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    ("name", "backend"),
    [("rtmdet", "onnxruntime"), ("fcos", "openvino"), ("segformer", "onnxruntime"), ("deeplab", "openvino")],
)
def test_a_bundle_scores_as_its_checkpoint_and_runs_without_torch(name, backend, run_of, blocks, cli, tmp_path):
    checkpoint = run_of(name) / "last.pth"
    deploy(f"configs/deploy/{backend}.py", checkpoint, tmp_path / "bundle", {"parity_photos": 2})
    # The config stands before the model, as mmdet's own test command has it.
    assert cli("test", checkpoint.parents[1] / f"{name}.py", checkpoint, "--out", "checkpoint.json")[0] == 0
    assert cli("test", "bundle", "--precision", "float32", "--out", "bundle.json")[0] == 0
    metric = "mAP" if "mmdet" in CONFIGS[name] else "mIoU"
    expected, found = (json.loads((tmp_path / file).read_text())[metric] for file in ("checkpoint.json", "bundle.json"))
    assert found == pytest.approx(expected, abs=0.001)

    if name == "rtmdet":
        assert expected > 0.45
        photos = blocks.parent / "images/val"
        subprocess.run(edge_command(backend, "predict", "bundle", str(photos), "--out", "edge"), check=True)
        assert cli("predict", checkpoint, photos, "--out", "full")[0] == 0
        edge, full = (read_lines(tmp_path / folder / "predictions.jsonl") for folder in ("edge", "full"))
        assert [sorted(line["labels"]) for line in edge] == [sorted(line["labels"]) for line in full]


def test_boxes_are_those_of_mmdets_own_predict(run_of, photo, tmp_path):
    expected = librarys_prediction("rtmdet", run_of("rtmdet"), tmp_path, photo).pred_instances
    expected = expected[expected.scores > 0.3]
    found = supermarket.load(run_of("rtmdet") / "last.pth", conf=0.3, iou=0.65, class_aware=True, tile=0)(photo)
    assert len(expected) >= 3 and found.class_ids.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(found.boxes, expected.bboxes, atol=0.01)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)


@pytest.mark.parametrize("name", ["segformer", "deeplab"])
def test_masks_are_those_of_mmsegs_own_predict(name, run_of, photo, tmp_path):
    expected = librarys_prediction(name, run_of(name), tmp_path, photo)
    checkpoint = read_checkpoint(run_of(name) / "last.pth")
    network = build_network(checkpoint.model).eval()
    network.load_state_dict(checkpoint.state_dict)
    inputs = network.data_preprocessor.normalise(torch.from_numpy(photo[None, ..., ::-1].copy()))
    torch.testing.assert_close(network.encode_decode(inputs)[0], expected.seg_logits.data, atol=1e-4, rtol=1e-3)
    mask = supermarket.load(run_of(name) / "last.pth")(photo).mask
    assert (mask == expected.pred_sem_seg.data[0].numpy()).mean() > 0.995


def test_a_head_that_gives_only_a_boxs_best_class_says_so_to_its_bundle(tmp_path):
    yolox = load_config("mmdet::yolox/yolox_nano_8xb8-300e_coco.py")
    decoder = network_of(yolox).eval().box_decoder()
    scores = np.float32([[0.2, 0.6, 0.5]])
    assert decoder.decode([np.zeros((1, 4)), scores], 0.1).scores.tolist() == [[0, scores[0, 1], 0]]
    assert not network_of(load_config(config_file(tmp_path, "fcos"))).eval().box_decoder().best_class_only


@given(st.integers(1, 23), st.integers(1, 23), st.integers(1, 7))
def test_exported_adaptive_pooling_equals_pytorchs(height, width, bins):
    from mmdeploy.utils import IR

    from supermarket.compat.traced_operators import exact_at_any_size

    features = torch.arange(2.0 * height * width).reshape(1, 2, height, width).sin()
    with exact_at_any_size(IR.ONNX):
        found = torch.nn.AdaptiveAvgPool2d(bins)(features)
    torch.testing.assert_close(found, torch.nn.AdaptiveAvgPool2d(bins)(features))


def test_the_focal_loss_that_a_gpu_would_use_equals_mmdets_python_one():
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss

    logits = (4 * torch.randn(50, 3, generator=torch.Generator().manual_seed(0))).requires_grad_()
    labels = torch.arange(50) % 4
    weights = torch.linspace(0, 2, 50)
    found = sigmoid_focal_loss(logits, labels, weights, gamma=1.5, alpha=0.3, avg_factor=7)
    one_hot = torch.nn.functional.one_hot(labels)[:, :3]
    expected = py_sigmoid_focal_loss(logits, one_hot, weights, gamma=1.5, alpha=0.3, avg_factor=7)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, logits), torch.autograd.grad(expected, logits))


def test_class_weights_work_with_ignored_pixels_and_a_batch_of_one(tmp_path):
    config = load_config(config_file(tmp_path, "deeplab"))
    config.model.decode_head.update(dropout_ratio=0, loss_decode={"class_weight": [1.0, 2.0, 5.0]})
    network = network_of(config)
    inputs = torch.randn(1, 3, 64, 64)
    masks = torch.tensor([0, 1, 2, 255]).repeat(1, 64, 16)
    found = network.loss(inputs, masks)["loss_ce"]
    assert all(module.training for module in network.modules())
    with network.allowing_one_image(inputs):
        logits = network.encode_decode(inputs)
    expected = torch.nn.functional.cross_entropy(logits, masks, torch.tensor([1.0, 2.0, 5.0]), ignore_index=255)
    torch.testing.assert_close(found, expected)
    with pytest.raises(UserError, match="has 3 entries, but the data gives 4 classes"):
        network_of(config, class_count=4).init_weights()


def test_a_head_with_one_channel_tells_two_classes_apart_at_its_threshold(tmp_path):
    config = load_config(config_file(tmp_path, "segformer"))
    config.model.decode_head.update(out_channels=1, threshold=0.45, loss_decode={"use_sigmoid": True})
    network = network_of(config, class_count=2).eval()
    inputs = torch.randn(1, 3, 64, 64)
    logit = network.decode_head(network.extract_feat(inputs))[:, 0]
    probability_over_threshold = logit - torch.logit(torch.tensor(0.45))
    (logits,) = network.raw_outputs(inputs)
    torch.testing.assert_close(logits[:, 1] - logits[:, 0], probability_over_threshold)
    with pytest.raises(UserError, match="tells two classes apart, but the data gives 3"):
        network_of(config).init_weights()


def test_a_part_that_cannot_take_channels_last_features_gets_plain_ones(tmp_path, monkeypatch):
    from mmseg.models import ResNetV1c

    forward = ResNetV1c.forward
    monkeypatch.setattr(ResNetV1c, "forward", lambda self, images: forward(self, images.view(-1).view(images.shape)))
    network = network_of(load_config(config_file(tmp_path, "deeplab"))).eval()
    inputs = network.data_preprocessor.normalise(torch.zeros(1, 64, 96, 3, dtype=torch.uint8))
    assert network.encode_decode(inputs).shape == (1, 3, 64, 96)


def test_only_a_command_silences_the_libraries_warnings(cli, tmp_path):
    def warnings_of_both_libraries():
        with warnings.catch_warnings(record=True) as caught:
            for name in ("rtmdet", "segformer"):
                network_of(load_config(config_file(tmp_path, name)), class_count=2)
        return [str(warning.message) for warning in caught]

    warnings.resetwarnings()
    warnings.simplefilter("ignore", DeprecationWarning)
    filters = list(warnings.filters)
    assert warnings_of_both_libraries() and warnings.filters == filters
    cli("test", "no such model")
    assert warnings_of_both_libraries() == []


def test_tuning_varies_the_optimizer_that_a_run_from_scratch_uses(blocks, tmp_path):
    options = tiny_options(blocks, tmp_path / "search", epochs=1, img_size=32, batch_size=24)
    tune(config_file(tmp_path, "rtmdet"), {**options, "val_dataloader.num_workers": 0}, trials=2)
    first, second = (
        Config.fromfile(tmp_path / f"search/trials/{number}/resolved_config.py").optim_wrapper.optimizer
        for number in (1, 2)
    )
    assert first.type == second.type == "Muon" and first.lr != second.lr


TUTORIAL = """
data_root = "data/shelves/"
metainfo = dict(classes=("绿茶", "red"))
base_lr = 0.003
unheard_of = 77
model["bbox_head"]["num_classes"] = 2
model["test_cfg"] = dict(score_thr=0.4)
train_dataloader = dict(batch_size=2, dataset=dict(data_root=data_root, metainfo=metainfo, ann_file="train.json"))
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(optimizer=dict(lr=base_lr))
param_scheduler = [dict(type="CosineAnnealingLR", T_max=12)]
custom_hooks = [dict(type="CheckInvalidLossHook"), dict(type="EMAHook")]
"""


def test_what_a_tutorials_config_states_is_taken_or_named(blocks, tmp_path, caplog):
    config = Config.fromfile(config_file(tmp_path, "fcos", TUTORIAL))
    config.work_dir = str(tmp_path / "run")
    with pytest.raises(UserError, match="Name the dataset with --data"):
        prepare_config(config)
    config.data = str(blocks)
    prepared = prepare_config(config)
    # The stock config has these two values too, but here they are the user's.
    assert (prepared.train_cfg.max_epochs, prepared.train_dataloader.batch_size) == (12, 2)
    assert prepared.train_dataloader.dataset.class_names == ["绿茶", "red"]
    assert (prepared.optim_wrapper.optimizer.type, prepared.optim_wrapper.optimizer.lr) == ("SGD", 0.003)
    assert prepared.param_scheduler == [{"type": "CosineAnnealingLR", "T_max": 12}]
    assert prepared.custom_hooks == [{"type": "CheckInvalidLossHook"}]
    warning = next(message for message in reversed(caplog.messages) if "have no effect" in message)
    named = set(warning.rpartition(": ")[2].rstrip(".").split(", "))
    assert named == {"model.test_cfg.score_thr", "EMAHook", "train_dataloader.dataset", "data_root", "unheard_of"}


def test_a_run_resumes_and_its_resolved_config_trains_again(run_of, outlined_blocks, cli, tmp_path):
    flags = tiny_flags(outlined_blocks, "again", epochs=1)
    quickly = ["--cfg-options", "default_hooks.report=None"]
    start = run_of("deeplab") / "last.pth"
    code, output, error = cli("train", run_of("deeplab") / "resolved_config.py", *flags, "--weights", start, *quickly)
    assert code == 0 and "4 of 4 classes keep their rows" in output + error
    assert cli("train", "again/resolved_config.py", "--work-dir", "again", "--resume", "--epochs", 2)[0] == 0
    assert read_checkpoint(tmp_path / "again/last.pth").epoch == 2


def write_mmengine_checkpoint(path, weights, class_names, is_zip=True):
    hub = MessageHub(f"hub of {path}")
    hub.update_scalar("train/loss", 1.5)
    meta = {"dataset_meta": {"classes": class_names}, "cfg": "raise SystemExit"}
    contents = {"meta": meta, "state_dict": weights, "message_hub": hub.state_dict()}
    torch.save(contents, path, _use_new_zipfile_serialization=is_zip)
    return path


# mmdet's tool for publishing weights writes PyTorch's older format.
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_checkpoint_of_mmengines_gives_its_weights_and_its_classes_by_name(is_zip, blocks, tmp_path):
    weights = librarys_own("fcos", tmp_path, class_count=5).state_dict()
    path = write_mmengine_checkpoint(tmp_path / "coco.pth", weights, ("a", "b", "c", "red", "e"), is_zip)
    config = load_config(config_file(tmp_path, "fcos", f"load_from = {str(path)!r}"))
    config.merge_from_dict({"data": str(blocks), "work_dir": str(tmp_path / "run")})
    prepared = prepare_config(config)
    assert prepared.weights == str(path) and prepared.model.backbone.frozen_stages == 1

    network = build_network(prepared.model)
    assert "1 of 3 classes keep their rows" in transfer_weights(network, list(BLOCK_COLOURS), read_checkpoint(path))
    assert torch.equal(network.backbone.conv1.weight, weights["backbone.conv1.weight"])
    assert torch.equal(network.bbox_head.conv_cls.weight[0], weights["bbox_head.conv_cls.weight"][3])
    with pytest.raises(UserError, match="holds only weights"):
        supermarket.load(path)
    with pytest.raises(UserError, match="not those of RTMDetSepBNHead on CSPNeXt"):
        transfer_weights(network_of(load_config(config_file(tmp_path, "rtmdet"))), "abc", read_checkpoint(path))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pretrained_files_are_downloaded_and_never_run(tmp_path):
    config = load_config(config_file(tmp_path, "fcos"))
    weights = network_of(config).backbone.state_dict()
    write_mmengine_checkpoint(tmp_path / "good.pth", weights, ())
    torch.save({"meta": {}, "state_dict": weights, "more": MakesAFolder(tmp_path / "made")}, tmp_path / "bad.pth")
    torch.save(MakesAFolder(tmp_path / "made"), tmp_path / "old.pth", _use_new_zipfile_serialization=False)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def started_from(file):
            url = f"http://127.0.0.1:{server.server_port}/{file}"
            config.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": url}
            network = network_of(config)
            network.init_weights()
            return network

        assert torch.equal(started_from("good.pth").backbone.conv1.weight, weights["conv1.weight"])
        for file, cause in (("missing.pth", "404"), ("bad.pth", "more than tensors"), ("old.pth", "more than tensors")):
            with pytest.raises(UserError, match=f"{file} .*{cause}.*init_cfg=None"):
                started_from(file)
        with pytest.raises(UserError, match=r"not read from a URL\. Download good\.pth"):
            read_checkpoint(f"http://127.0.0.1:{server.server_port}/good.pth")
        server.shutdown()
    with pytest.raises(UserError, match="more than tensors"):
        read_checkpoint(tmp_path / "old.pth")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "head",
    [
        {"type": "ATSSVLFusionHead"},
        {"type": "FCOSHead", "loss_centerness": {"type": "mmseg.CrossEntropyLoss", "class_weight": "weights.pkl"}},
        {"type": "FCOSHead", "test_cfg": {"nms": {"type": "print('evaluated')"}}},
    ],
)
def test_a_checkpoint_cannot_name_a_part_that_reads_files_or_evaluates_text(head, tmp_path):
    Checkpoint({"type": "MMDetDetector", "bbox_head": head}, {}, ("a",), 96).save(tmp_path / "theirs.pth")
    with pytest.raises(UserError, match=r"Refusing .* its model names"):
        read_checkpoint(tmp_path / "theirs.pth")


@pytest.mark.parametrize(
    ("base", "changes", "named"),
    [
        ("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "", "FasterRCNN"),
        ("mmdet::detr/detr_r18_8xb2-500e_coco.py", "", "DETR"),
        ("mmdet::solo/solo_r50_fpn_1x_coco.py", "", "SOLO"),
        ("mmdet::rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py", "", "RTMDetInsSepBNHead"),
        (
            "mmdet::vfnet/vfnet_r50_fpn_1x_coco.py",
            "backbone=dict(init_cfg=None, depth=18, base_channels=8), neck=dict(in_channels=[8, 16, 32, 64])",
            "VFNetHead on ResNet .* 'deform_conv_forward'",
        ),
        ("mmseg::point_rend/pointrend_r50_4xb2-80k_cityscapes-512x1024.py", "", "CascadeEncoderDecoder"),
    ],
)
def test_a_model_that_cannot_work_is_refused_before_the_data_is_read(base, changes, named, tmp_path):
    config = write_text(tmp_path / "config.py", f"_base_ = {base!r}\nmodel = dict({changes})")
    with pytest.raises(UserError, match=named) as refusal:
        train(config, {"data": tmp_path / "no data here", "work_dir": tmp_path / "run"})
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "command",
    [
        "deploy configs/deploy/ncnn.py CHECKPOINT --work-dir out",
        "deploy configs/deploy/torchscript.py CHECKPOINT --work-dir out",
        "deploy configs/deploy/onnxruntime_int8.py CHECKPOINT --work-dir out",
        "compress configs/compress/prune.py CHECKPOINT --work-dir out",
        "train configs/yolov5_incremental.py --weights CHECKPOINT --data nowhere",
    ],
)
def test_what_needs_our_own_models_is_refused_by_name(command, run_of, cli):
    code, _, error = cli(*[run_of("fcos") / "last.pth" if word == "CHECKPOINT" else word for word in command.split()])
    assert code == 1 and "FCOSHead" in error.splitlines()[-1]
