"""mmengine's own Runner on a prepared config: testing, validating and visualizer back ends."""

import io
import json
import logging
import shutil
import socket

import numpy as np
import pytest
from mmengine.evaluator import BaseMetric
from mmengine.runner import Runner, ValLoop
from PIL import Image
from support import BLOCK_COLOURS, NANO, UNET, tiny_options, write_blocks, write_text

from supermarket.engine import load_config, prepare_config, train
from supermarket.errors import UserError
from supermarket.registry import LOOPS, METRICS

STOCK = {
    "mmdet": "_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'",
    "mmseg": "_base_ = 'mmseg::segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py'",
}
TENSORBOARD = {"visualizer": {"vis_backends": [{"type": "TensorboardVisBackend"}]}}


@METRICS.register_module()
class SureBoxes(BaseMetric):
    default_prefix = "own"

    def process(self, data_batch, data_samples):
        self.results += [int((sample["pred_instances"]["scores"] > 0.2).sum()) for sample in data_samples]

    def compute_metrics(self, results):
        return {"photos": len(results), "boxes": sum(results)}


@LOOPS.register_module()
class OwnLoop(ValLoop):
    pass


def runner_of(name, **options):
    config = load_config(name)
    config.merge_from_dict(
        {
            key: str(value) if hasattr(value, "is_dir") else value
            for key, value in {"work_dir": "run", **options}.items()
        }
    )
    return Runner.from_cfg(prepare_config(config))


def files_in(folder):
    """Without the folder of mmengine's own log, which is named after the time."""
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not path.relative_to(folder).parts[0][0].isdigit()
    }


@pytest.fixture
def command_metrics(cli, tmp_path):
    def metrics_of(checkpoint, *options):
        assert cli("test", checkpoint, "--out", "command/metrics.json", *options)[0] == 0
        return json.loads((tmp_path / "command/metrics.json").read_text())

    return metrics_of


def as_json(metrics):
    return json.loads(json.dumps(metrics))


@pytest.mark.parametrize("key", ["weights", "load_from"])
def test_a_fresh_runner_scores_the_named_detector_at_its_own_size(command_metrics, blocks, trained, key):
    expected = command_metrics(trained / "best.pth")
    runner = runner_of(NANO, data=blocks, **{key: trained / "best.pth"})
    assert as_json(runner.test()) == as_json(runner.val()) == expected and expected["mAP"] > 0.3
    assert isinstance(runner._train_loop, dict)
    assert runner.message_hub.get_scalar("test/mAP").current() == pytest.approx(expected["mAP"])


def test_a_fresh_runner_scores_its_work_dirs_segmentor_and_leaves_its_files(
    command_metrics, outlined_blocks, trained_unet, tmp_path
):
    work_dir = shutil.copytree(trained_unet, tmp_path / "copy")
    before = files_in(work_dir)
    runner = runner_of(UNET, data=outlined_blocks, work_dir=work_dir)
    assert as_json(runner.val()) == as_json(runner.test()) == command_metrics(work_dir / "best.pth")
    assert files_in(work_dir) == before


@pytest.mark.parametrize("library", ["shipped", *STOCK])
def test_after_training_the_best_checkpoint_is_scored(
    command_metrics, blocks, outlined_blocks, trained, tmp_path, library
):
    options = tiny_options(outlined_blocks if library == "mmseg" else blocks, tmp_path / "run", 1, img_size=64)
    if library == "shipped":
        runner = runner_of(NANO, weights=trained / "best.pth", **options)
    else:
        text = f"{STOCK[library]}\nmodel = dict(backbone=dict(init_cfg=None))\n"
        text += "visualizer = dict(vis_backends=[dict(type='LocalVisBackend', img_save_dir='mine')])"
        runner = runner_of(write_text(tmp_path / "stock.py", text), **options)
    runner.train()
    assert isinstance(runner._test_loop, dict)
    before = files_in(tmp_path / "run")
    assert as_json(runner.test()) == as_json(runner.val()) == command_metrics("run/best.pth")
    assert files_in(tmp_path / "run") == before
    pictures = list((tmp_path / "run").glob("*/vis_data/*/*.png"))
    assert len(pictures) == (0 if library == "shipped" else 5)


def test_the_test_loader_names_another_split_dataset_or_size(command_metrics, blocks, trained, tmp_path):
    best = trained / "best.pth"
    reordered = write_blocks(tmp_path / "other", colours=dict(reversed(BLOCK_COLOURS.items())), seed=1)
    for key, value, flag in [
        ("split", "train", "--split"),
        ("path", reordered, "--data"),
        ("img_size", 128, "--img-size"),
    ]:
        runner = runner_of(NANO, data=blocks, load_from=best, **{f"test_dataloader.dataset.{key}": value})
        metrics = as_json(runner.test())
        assert metrics == command_metrics(best, flag, value) and metrics["mAP"] > 0.1
        assert runner.val()["mAP"] != metrics["mAP"]


def test_classes_are_matched_by_name_and_load_from_beats_the_starting_weights(command_metrics, trained, tmp_path):
    reordered = write_blocks(tmp_path / "other", colours=dict(reversed(BLOCK_COLOURS.items())), seed=1)
    start = train(NANO, tiny_options(reordered, tmp_path / "start", 1, img_size=64)) / "best.pth"
    runner = runner_of(NANO, data=reordered, weights=start, load_from=trained / "best.pth")
    assert as_json(runner.test()) == command_metrics(trained / "best.pth", "--data", reordered)


def test_a_metric_of_the_users_sees_the_checkpoints_boxes(cli, blocks, trained):
    metrics = runner_of(NANO, data=blocks, weights=trained / "best.pth", test_evaluator={"type": "SureBoxes"}).test()
    assert metrics["own/photos"] == 6 and metrics["own/boxes"] >= 12 and metrics["mAP"] > 0.3


def test_untrained_weights_are_never_scored_silently(cli, blocks, caplog):
    runner = runner_of(NANO, data=blocks, img_size=64, val_cfg={"type": "ValLoop"})
    for call in (runner.test, runner.val):
        with pytest.raises(UserError, match="no trained model"):
            call()
    with caplog.at_level(logging.WARNING, "supermarket"):
        runner_of(NANO, data=blocks, img_size=64, val_cfg={"type": "OwnLoop"}).val()
    assert "OwnLoop scores the Runner's model, which is untrained" in caplog.text


def test_a_config_without_validation_or_with_mmengines_test_keys_still_runs(cli, blocks, trained, tmp_path):
    text = f"_base_ = {NANO!r}\nval_dataloader = val_cfg = val_evaluator = None"
    assert runner_of(write_text(tmp_path / "no_val.py", text), data=blocks).test_loop is None
    text = f"_base_ = {NANO!r}\ntest_dataloader = _base_.val_dataloader\ntest_evaluator = _base_.val_evaluator\n"
    config = write_text(tmp_path / "usual.py", text + "test_cfg = dict(type='TestLoop')")
    assert runner_of(config, data=blocks, weights=trained / "best.pth").test()["mAP"] > 0.3


def test_tensorboard_gets_scalars_and_rgb_pictures_without_a_connection(trained, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason="needs tensorboard")
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    only_red = write_blocks(tmp_path / "red", colours={"red": BLOCK_COLOURS["red"]})
    options = tiny_options(only_red, tmp_path / "run", 3, weights=trained / "best.pth")
    train(NANO, options | TENSORBOARD)

    (folder,) = (tmp_path / "run").glob("*/vis_data")
    log = events.EventAccumulator(str(folder), {events.IMAGES: 0}).Reload()
    assert {"loss", "mAP"} <= set(log.Tags()["scalars"]) and not connections
    steps = {name: [image.step for image in log.Images(name)] for name in log.Tags()["images"]}
    assert steps == {"train_batch.png": [1, 3], **{f"val_{number}.png": [1, 2, 3] for number in (1, 2, 3, 4)}}
    for name in steps:
        pixels = np.array(Image.open(io.BytesIO(log.Images(name)[-1].encoded_image_string))).astype(int)
        redness = pixels[..., 0] - pixels[..., 2]
        assert np.count_nonzero(redness > 100) > 3 * np.count_nonzero(redness < -100)

    # Drawing changes nothing that is learnt.
    train(NANO, options | {"work_dir": tmp_path / "plain"})
    assert (tmp_path / "plain/history.csv").read_text() == (tmp_path / "run/history.csv").read_text()
