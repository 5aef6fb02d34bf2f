import json
import subprocess
import sys

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from support import NANO, REPOSITORY, tiny_flags, tiny_options, write_text

from supermarket.engine import load_config, prepare_config
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.config import hardware


def child(folder, text, base=REPOSITORY / NANO):
    return write_text(folder / "mine.py", f"_base_ = {str(base)!r}\n{text}\n")


def run(config, data, work_dir):
    config = Config.fromfile(config)
    config.merge_from_dict(tiny_options(str(data), str(work_dir), epochs=1))
    runner = Runner.from_cfg(prepare_config(config))
    runner.train()
    return runner


def test_the_plain_runner_trains_a_shipped_config_and_its_resolved_form(blocks, tmp_path):
    runner = run(REPOSITORY / NANO, blocks, tmp_path)
    assert (type(runner), runner.iter) == (Runner, 3)
    first = read_checkpoint(tmp_path / "last.pth").state_dict
    Runner.from_cfg(Config.fromfile(tmp_path / "resolved_config.py")).train()
    torch.testing.assert_close(read_checkpoint(tmp_path / "last.pth").state_dict, first, rtol=0, atol=0)
    assert (tmp_path / "earlier_runs/1/best.pth").exists()


@pytest.mark.parametrize(
    ("part", "name", "module"),
    [
        ("loss_bbox", "CIoULoss", "supermarket"),
        ("loss_bbox", "mmdet.GIoULoss", "mmdet"),
        ("loss_obj", "FocalLoss", "supermarket"),
        ("loss_cls", "FocalLoss", "supermarket"),
    ],
)
def test_one_line_swaps_a_loss(blocks, tmp_path, part, name, module):
    runner = run(child(tmp_path, f"model = dict(bbox_head=dict({part}=dict(type={name!r})))"), blocks, tmp_path)
    loss = type(getattr(runner.model.bbox_head, part))
    assert loss.__name__ == name.rpartition(".")[2] and loss.__module__.startswith(module)
    assert 0 < runner.message_hub.get_scalar(f"train/{part}").current() < 100


def test_one_line_swaps_in_an_mmdet_backbone(blocks, tmp_path):
    backbone = "dict(_delete_=True, type='mmdet.ResNet', depth=18, out_indices=(1, 2, 3), norm_eval=False)"
    run(child(tmp_path, f"model = dict(backbone={backbone})"), blocks, tmp_path)
    detector = build_model(read_checkpoint(tmp_path / "best.pth"), tmp_path)
    assert type(detector.backbone).__name__ == "ResNet" and detector.neck.layers[0].conv.in_channels == 512


def test_one_line_changes_the_class_count(cli, blocks, tmp_path):
    runner = run(child(tmp_path, "class_names = ['绿茶', 'red']"), blocks, tmp_path)
    assert runner.model.bbox_head.convs[0].out_channels == 3 * (5 + 2)
    assert cli("test", "best.pth", "--out", "again.json")[0] == 0
    assert list(json.loads((tmp_path / "again.json").read_text())["per_class"]) == ["绿茶", "red"]


def test_a_users_own_layer_loss_and_hook_come_in_by_custom_imports(cli, blocks, tmp_path, monkeypatch):
    write_text(tmp_path / "my_parts.py", (REPOSITORY / "tests/outside_parts.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    config = child(tmp_path, "custom_imports = dict(imports=['my_parts'])\ncustom_hooks = [dict(type='Greeting')]")
    swaps = ["model.bbox_head.loss_cls.type=Constant", "model.backbone.layers.2.type=Plain"]
    code, out, _ = cli("train", config, *tiny_flags(blocks, "run", 1), "--cfg-options", *swaps)
    assert code == 0 and "loss_cls 7.000" in out and "hello from epoch 0" in out
    assert "Constant" not in str(read_checkpoint("run/best.pth").model)


def test_an_inherited_image_size_reaches_everything(blocks, trained, tmp_path):
    for base in (REPOSITORY / NANO, trained / "resolved_config.py"):
        text = f"img_size = 160\nepochs = 3\naugmentation = 'high'\ndata = {str(blocks)!r}"
        config = prepare_config(load_config(child(tmp_path, text, base)))
        assert config.train_dataloader.dataset.img_size == config.val_dataloader.dataset.img_size == 160
        assert config.train_cfg.max_epochs == 3
        assert config.train_dataloader.dataset.pipeline == config.augmentations.high


def test_data_gets_the_full_recipe_and_none_the_demo(blocks, tmp_path, capsys):
    config = load_config(NANO)
    config.merge_from_dict({"work_dir": str(tmp_path), "demo_store": {"train_photos": 2, "val_photos": 1}})
    demo = prepare_config(config)
    assert "No data given" in capsys.readouterr().out
    assert (demo.train_cfg.max_epochs, demo.model.bbox_head.num_classes) == (config.schedules.demo.epochs, 24)
    config.data = str(blocks)
    full = prepare_config(config)
    assert (full.train_cfg.max_epochs, full.img_size, full.model.bbox_head.num_classes) == (100, 640, 3)


def test_a_fourth_level_pads_photos_to_its_stride(blocks, tmp_path):
    config = load_config(NANO)
    config.model.neck.layers.append(dict(type="Conv", channels=256, kernel_size=3, stride=2, name="out6"))
    config.model.neck.outputs.append("out6")
    config.model.bbox_head.anchors = [[(size, size)] for size in (8, 16, 32, 64)]
    config.merge_from_dict(tiny_options(str(blocks), str(tmp_path)))
    runner = Runner.from_cfg(prepare_config(config))
    assert runner.model.stride == 64
    assert next(iter(runner.train_dataloader))["inputs"].shape[1:3] == (128, 128)


def test_hooks_turn_off_and_the_optimizer_swaps(blocks, tmp_path):
    text = (
        "default_hooks = dict(ema=None, anchors=None)\noptim_wrapper = dict(optimizer=dict(type='SGD', momentum=0.9))"
    )
    runner = run(child(tmp_path, text), blocks, tmp_path)
    assert isinstance(runner.optim_wrapper.optimizer, torch.optim.SGD)
    assert "raw_weights" not in read_checkpoint(tmp_path / "last.pth").training


def test_a_flag_beats_a_nested_key(cli, blocks, tmp_path):
    assert cli("train", child(tmp_path, "train_cfg = dict(max_epochs=9)"), *tiny_flags(blocks, ".", 1))[0] == 0
    assert read_checkpoint("last.pth").epoch == 1
    assert (tmp_path / "mine.py").read_text().count("\n") == 2


@pytest.mark.parametrize(
    ("device", "cores", "processes", "expected"),
    [("cpu", 2, 1, (2, 0)), ("cpu", 2, 2, (1, 0)), ("cpu", 24, 1, (20, 4)), ("cuda", 16, 4, (1, 3))],
)
def test_threads_and_workers_fit_the_cores(monkeypatch, device, cores, processes, expected):
    monkeypatch.setattr(hardware, "usable_cores", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
    assert hardware.share_cores(torch.device(device)) == expected


@pytest.mark.parametrize(("native", "wrapper"), [(True, "CpuAmpOptimWrapper"), (False, "OptimWrapper")])
def test_bfloat16_is_the_default_only_where_it_is_native(blocks, tmp_path, monkeypatch, native, wrapper):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    config = load_config(NANO)
    config.merge_from_dict(tiny_options(str(blocks), str(tmp_path), device="cpu"))
    runner = Runner.from_cfg(prepare_config(config))
    optim_wrapper, seen = runner.build_optim_wrapper(runner.optim_wrapper), []
    runner.model.neck.register_forward_hook(lambda module, inputs, outputs: seen.append(outputs[0]))
    runner.model.train_step(next(iter(runner.train_dataloader)), optim_wrapper)
    assert (type(optim_wrapper).__name__, seen[0].dtype) == (wrapper, torch.bfloat16 if native else torch.float32)
    assert seen[0].is_contiguous(memory_format=torch.channels_last)


def test_a_checkpoint_runs_without_the_model_zoos_and_they_still_come_when_named(trained_unet, trained):
    program = f"""
import sys, supermarket.support.process
supermarket.support.process.start_command()
for folder in {[str(trained), str(trained_unet)]}:
    supermarket.load(folder + "/best.pth")
assert not {{"mmdet.models", "mmseg.models", "matplotlib", "mmengine.runner"}} & set(sys.modules)
from supermarket.registry import MODELS
assert MODELS.get("CSPDarknet").__module__ == "mmdet.models.backbones.csp_darknet"
import mmdet.models, mmseg.models
assert issubclass(MODELS.get("YOLOv5Detector"), mmdet.models.BaseDetector) and callable(mmseg.models.losses.accuracy)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_config_in_any_folder_inherits_a_shipped_one_and_imports_a_module_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "beside_the_config.py").write_text("ANSWER = 42")
    (tmp_path / "mine.py").write_text(f"_base_ = {NANO!r}\ncustom_imports = dict(imports=['beside_the_config'])")
    assert load_config(tmp_path / "mine.py").model.width_multiple == 0.25
    assert sys.modules["beside_the_config"].ANSWER == 42
