"""The ``compress`` command."""

import json
import shutil
import subprocess

import pytest
import torch
from support import CHAIN, NANO, REPOSITORY, torchrun

from supermarket.chain import compress
from supermarket.chain.planning import plan
from supermarket.engine import load_config
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.hooks import SafeCheckpointHook
from supermarket.runtime.bundles.bundle import Bundle

UNET_CHAIN = "configs/compress/unet_prune_distill_int8.py"
QUICK = {"deploy": None, "max_drop": 1, "img_size": 64, "batch_size": 12, "calibration_photos": 2}


def test_the_whole_chain_ends_in_a_measured_ncnn_bundle(cli, compressed, trained, tmp_path):
    rows = {row["stage"]: row for row in json.loads((compressed / "report.json").read_text())["rows"]}
    assert list(rows) == ["start", "sparsify", "prune", "finetune", "qat", "distil", "ncnn int8 file"]
    assert [row["epochs"] for row in rows.values()] == [0, 9, 0, 15, 2, 4, 0]
    start, result = rows["start"], rows["ncnn int8 file"]
    assert start["accuracy"] == pytest.approx(json.loads((trained / "metrics.json").read_text())["mAP"])
    assert 0.75 < result["gflops"] / start["gflops"] <= 0.8 and result["size_mb"] < start["size_mb"] / 4
    assert result["size_mb"] == Bundle.read(compressed / "bundle").size_bytes / 1e6 and result["accuracy"] > 0.4
    for model, row in (("bundle", result), ("best.pth", rows["distil"])):
        assert cli("test", compressed / model, "--out", "m.json")[0] == 0
        assert json.loads((tmp_path / "m.json").read_text())["mAP"] == pytest.approx(row["accuracy"])
    assert all((compressed / name).stat().st_size for name in ("last.pth", "compress.log", "plots/compression.png"))
    assert list(load_config(compressed / "resolved_config.py").stages) == list(rows)[1:-1]


def test_qat_learns_its_scales(compressed):
    before, after = (
        read_checkpoint(compressed / "stages/4_qat" / name).state_dict["int8.log_scales"]
        for name in ("before_training.pth", "best.pth")
    )
    assert (before != after).all() and (before - after).abs().max() < 0.1


def test_a_killed_chain_carries_on_to_the_same_weights(trained_unet, tmp_path, monkeypatch, caplog):
    start, options = trained_unet / "best.pth", {**QUICK, "epochs": 3}
    whole = compress(UNET_CHAIN, start, tmp_path / "whole", options)

    def die(hook, runner):
        if runner.epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(SafeCheckpointHook, "after_train_iter", lambda hook, runner, **_: die(hook, runner))
        compress(UNET_CHAIN, start, tmp_path / "killed", options)
    caplog.clear()
    killed = compress(UNET_CHAIN, start, tmp_path / "killed", options)
    assert "prune: already done" in caplog.text and "after epoch 1 of 3" in caplog.text
    for name in ("best.pth", "stages/2_distil/last.pth"):
        weights = [read_checkpoint(run / name).state_dict for run in (whole, killed)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert not (killed / "earlier_runs").exists()


def test_a_change_repeats_only_the_stages_from_there_on_and_keeps_the_earlier_run(cli, trained, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "data")
    command = ["compress", "configs/compress/calibrate.py", trained / "best.pth", "--work-dir", "run", "--data", data]
    command += ["--cfg-options", "deploy=None", "calibration_photos=2"]
    code, said, error = cli(*command, "max_drop=-0.5")
    first = (tmp_path / "run/best.pth").read_bytes()
    assert code == 1 and "max_drop allows -0.5" in error and "GFLOPs" in said
    code, said, _ = cli(*command, "max_drop=1", "stages.calibrate.per_channel=False")
    assert code == 0 and "start: already done" in said and "calibrate: already done" not in said
    assert (tmp_path / "run/earlier_runs/1/best.pth").read_bytes() == first
    assert (tmp_path / "run/earlier_runs/1/stages/1_calibrate/best.pth").exists()
    (data / "labels/val/0.txt").write_text("")
    assert "already done" not in cli(*command, "stages.calibrate.per_channel=False")[1]


def test_two_gloo_processes_run_every_algorithm(trained, blocks, tmp_path):
    options = [f"{key}={value}" for key, value in {**QUICK, "epochs": 1}.items()]
    command = [*torchrun(), REPOSITORY / "tools/compress.py", CHAIN, trained / "best.pth", "--work-dir", tmp_path]
    done = subprocess.run([*command, "--device", "cpu", "--cfg-options", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("processes: 2") == 4 and done.stdout.count("GFLOPs") == 1
    assert build_model(read_checkpoint(tmp_path / "best.pth"), tmp_path).int8.per_channel


@pytest.mark.parametrize("config", sorted(path.name for path in (REPOSITORY / "configs/compress").glob("*.py")))
def test_every_config_plans_for_both_kinds_of_model(trained, trained_unet, tmp_path, config):
    for run in (trained, trained_unet):
        planned = plan(load_config(f"configs/compress/{config}"), run / "best.pth", tmp_path)
        # 24 photos make so few steps that the schedule's min_steps decides.
        assert config == "calibrate.py" or sum(stage.epochs for stage in planned.stages) >= 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{NANO} {{model}}", "is not a compress config"),
        ("{chain} {model} --work-dir {model.parent}", "lies in the work dir"),
        ("{chain} {model} --data nowhere.yaml", "nowhere.yaml does not exist"),
        ("{chain} {model} --teacher nowhere.pth", "nowhere.pth does not exist"),
        ("{chain} {model} --cfg-options stages.prune.flops=50", "flops must be a number from 0.01 to 1"),
        ("{chain} {model} --cfg-options stages.prune.flop=0.5", "'flop'"),
        ("{chain} {model} --cfg-options stages.prnue.flops=0.5", "Did you mean 'prune'"),
        ("{chain} {model} --cfg-options stages.prune.type=Pruning", "ChannelPruning"),
        ("{chain} {model} --cfg-options stages.sparsify.activation=GELU", "SiLU, ReLU or HardSwish"),
        ("{chain} {model} --cfg-options deploy=configs/deploy/torchscript.py deploy_options.precision=int8", "no INT8"),
        ("{chain} {model} --cfg-options detection.schedule.least_steps=9", "takes epochs and min_steps"),
        ("configs/compress/prune.py {model} --teacher {model}", "no Distillation stage"),
    ],
)
def test_a_mistake_is_named_before_any_stage_runs(cli, trained, tmp_path, arguments, cause):
    code, _, error = cli("compress", *arguments.format(chain=CHAIN, model=trained / "best.pth").split())
    assert code == 1 and cause in error and error.count("\n") == 1
    assert not list(tmp_path.rglob("stages"))
