"""A task, a box decoder and a back end are added by the modules in ``plugin/``, through the commands."""

import copy
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import NANO, REPOSITORY, tiny_flags, write_text

import supermarket
from supermarket.engine import load_config
from supermarket.engine.config.facts import gather_facts
from supermarket.engine.config.hardware import Machine
from supermarket.engine.config.resolution import resolve_config
from supermarket.engine.tasks import ClassChoice
from supermarket.errors import UserError
from supermarket.runtime.backends import BACKENDS, Runner
from supermarket.runtime.decoders import DECODERS
from supermarket.runtime.tasks import TASKS

PLUGIN = REPOSITORY / "tests" / "plugin"
SHARED_KEYS = f"""
_base_ = "{NANO}"
custom_imports = dict(imports=["toy_runtime", "toy_training"])
train_cfg = dict(val_interval=10)
"""
COUNTER = """
model = dict(_delete_=True, type="Counter", count_head=dict(num_classes=None))
val_evaluator = dict(type="CountMetric")
default_hooks = dict(anchors=None, checkpoint=dict(metric="closeness"), early_stopping=None)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.02))
augmentations = dict(low=[dict(type="RandomAffine", scale=0, translate=0)])
"""
DISTANCE_DETECTOR = """
model = dict(bbox_head=dict(_delete_=True, type="DistanceHead", num_classes=None))
"""
OPENCV = """
_base_ = "configs/deploy/onnxruntime.py"
custom_imports = dict(imports=["toy_runtime"])
backend = "opencv"
shape = "square"
"""
ENTRY_POINTS = """
[supermarket.tasks]
counting = toy_runtime:Counting
[supermarket.decoders]
distances = toy_runtime:DistanceDecoder
[supermarket.backends]
opencv = toy_runtime:OpenCvRunner
"""


@pytest.fixture
def plugin(monkeypatch):
    """Registers the toys for one test alone."""
    monkeypatch.syspath_prepend(PLUGIN)
    registries = (TASKS, DECODERS, BACKENDS)
    for registry in registries:
        monkeypatch.setattr(registry, "_members", dict(registry._members))
    import toy_runtime

    toys = (toy_runtime.Counting, toy_runtime.DistanceDecoder, toy_runtime.OpenCvRunner)
    for registry, toy in zip(registries, toys, strict=True):
        registry.register(toy)


def train_and_deploy(cli, folder, model, blocks, epochs):
    config = write_text(folder / "toy.py", SHARED_KEYS + model)
    for command in (
        ["train", config, *tiny_flags(blocks, "run", epochs)],
        ["deploy", write_text(folder / "opencv.py", OPENCV), "run/best.pth", "--work-dir", "bundle"],
        ["test", "bundle", "--out", "bundle.json"],
    ):
        code, _, error = cli(*command)
        assert code == 0, error
    return [
        json.loads((folder / name).read_text()) for name in ("run/metrics.json", "bundle.json", "bundle/bundle.json")
    ]


def predict_on_a_device(folder, photo, entry_points=ENTRY_POINTS):
    """In a process that knows the toys only as an installed package's entry points, and fails if it imports torch."""
    write_text(folder / "site/toys-1.0.dist-info/METADATA", "Name: toys\nVersion: 1.0\n")
    write_text(folder / "site/toys-1.0.dist-info/entry_points.txt", entry_points)
    write_text(folder / "site/torch.py", "raise ImportError('no torch on this device')")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [folder / "site", PLUGIN, REPOSITORY]))}
    command = [sys.executable, "-m", "supermarket", "predict", "bundle", photo, "--out", "found"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_an_outside_task_trains_and_runs_on_an_outside_back_end(plugin, cli, blocks, tmp_path):
    trained, deployed, manifest = train_and_deploy(cli, tmp_path, COUNTER, blocks, epochs=30)
    assert trained["closeness"] > 0.7 and deployed["closeness"] == pytest.approx(trained["closeness"], abs=0.01)
    assert (manifest["task"], manifest["backend"]) == ("counting", "opencv") and "decoder" not in manifest
    assert manifest["parity"]["precisions"]["float32"]["counts_equal"] == 1

    photo = blocks.parent / "images/val/1.png"
    assert "not 'opencv'" in predict_on_a_device(tmp_path, photo, entry_points="").stderr
    done = predict_on_a_device(tmp_path, photo)
    assert done.returncode == 0, done.stderr
    counts = json.loads((tmp_path / "found/predictions.jsonl").read_text())["counts"]
    labels = [int(row[0]) for row in (blocks.parent / "labels/val/1.txt").read_text().splitlines()]
    assert list(counts.values()) == pytest.approx(np.bincount(labels, minlength=3), abs=0.8)
    assert supermarket.load(tmp_path / "run/best.pth")(photo).plot().size == (192, 128)


def test_an_outside_decoder_gives_the_same_boxes_in_a_bundle(plugin, cli, blocks, tmp_path):
    trained, deployed, manifest = train_and_deploy(cli, tmp_path, DISTANCE_DETECTOR, blocks, epochs=40)
    assert trained["mAP50"] > 0.5 and deployed["mAP50"] > 0.5
    assert (manifest["decoder"], manifest["cell_size"], manifest["outputs"]) == ("distances", 8, ["cells"])

    photo = blocks.parent / "images/val/1.png"
    done = predict_on_a_device(tmp_path, photo)
    assert done.returncode == 0, done.stderr
    expected = replace(supermarket.load(tmp_path / "run/best.pth"), input_wh=(96, 96))(photo)
    found = json.loads((tmp_path / "found/predictions.jsonl").read_text())
    assert found["labels"] == expected.labels != []
    np.testing.assert_allclose(found["boxes"], expected.boxes, atol=0.05)


def test_a_built_in_name_cannot_be_taken():
    class Mine(Runner):
        name = "ncnn"

    with pytest.raises(UserError, match="'ncnn' is already registered"):
        BACKENDS.register(Mine)


def test_resolution_is_a_pure_function_of_the_facts(blocks, tmp_path):
    config = load_config(NANO)
    config.merge_from_dict({"data": str(blocks), "work_dir": str(tmp_path / "run"), "batch_size": 12})
    stated = copy.deepcopy(config.to_dict())
    facts = gather_facts(config)
    assert (facts.stride, facts.classes.chosen, facts.is_demo) == (32, ("red", "绿茶", "$blue$ \\x"), False)

    # Neither this machine nor this data exists.
    machine = Machine(torch.device("cuda", 3), is_mixed=True, threads=2, workers=5, is_distributed=True, world_size=4)
    elsewhere = replace(facts, machine=machine, data="/no/such/shop", classes=ClassChoice(("a", "b"), ("b",)))
    threads = torch.get_num_threads()
    resolved = resolve_config(config, elsewhere)
    loader = resolved.train_dataloader
    assert (loader.batch_size, loader.num_workers, loader.pin_memory) == (3, 5, True)
    assert (loader.dataset.path, loader.dataset.class_names, loader.dataset.leave_out) == (
        "/no/such/shop",
        ["b"],
        ["a"],
    )
    assert (resolved.optim_wrapper.type, resolved.model.bbox_head.num_classes) == ("AmpOptimWrapper", 1)
    assert resolved.model_wrapper_cfg.device_ids == [3]
    assert resolve_config(config, elsewhere).to_dict() == resolved.to_dict()
    assert config.to_dict() == stated and torch.get_num_threads() == threads and not (tmp_path / "run").exists()
