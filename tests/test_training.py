import csv
import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from mmengine.hooks import Hook
from support import NANO, REPOSITORY, tiny_flags, tiny_options, torchrun

from supermarket.engine import train
from supermarket.engine.checkpoints.checkpoint import Checkpoint
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.errors import UserError
from supermarket.registry import HOOKS

TRAIN = [str(REPOSITORY / "tools/train.py"), NANO]
# A low anchor_t makes the run re-cluster its anchors, which a resumed run must then keep.
RECLUSTER = {"model.bbox_head.assigner.anchor_t": 1.3}


@HOOKS.register_module()
class Spy(Hook):
    """Calls ``Spy.watch`` before each step."""

    watch = None

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if Spy.watch:
            Spy.watch(runner, data_batch)


@pytest.fixture
def spied(blocks, tmp_path, monkeypatch):
    def run(watch, epochs, **options):
        monkeypatch.setattr(Spy, "watch", watch)
        return train(NANO, tiny_options(blocks, tmp_path, epochs, custom_hooks=[{"type": "Spy"}], **options))

    return run


@pytest.fixture(scope="module")
def unbroken(blocks, tmp_path_factory):
    return train(NANO, tiny_options(blocks, tmp_path_factory.mktemp("unbroken"), 6, **RECLUSTER))


def assert_same_run(first, second):
    for name in ("best.pth", "last.pth"):
        one, other = read_checkpoint(first / name), read_checkpoint(second / name)
        torch.testing.assert_close(one.state_dict, other.state_dict, rtol=0, atol=0)
        assert (one.model, one.epoch, one.conf) == (other.model, other.epoch, other.conf)
    for name in ("metrics.json", "history.csv"):
        assert (first / name).read_text() == (second / name).read_text()


def kill_once(path, command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not path.exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL


def test_a_run_learns_and_fills_its_folder(trained, cli, tmp_path):
    metrics = json.loads((trained / "metrics.json").read_text())
    assert metrics["mAP50"] > 0.9
    assert read_checkpoint(trained / "best.pth").conf == metrics["conf"]
    assert {path.name for path in (trained / "plots").iterdir()} == {
        *("batch.jpg", "batch_last_epochs.jpg", "curves.png"),
        *("confusion_matrix.png", "pr_curves.png", "predictions.jpg"),
    }
    log = (trained / "train.log").read_text()
    assert "starts from scratch" in log and "--weights" in log and "Epoch 60/60" in log
    with (trained / "history.csv").open() as file:
        validated = [float(row["mAP"]) for row in csv.DictReader(file) if row["mAP"]]
    assert len(validated) == 6 and max(validated) == pytest.approx(metrics["mAP"], abs=0.03)

    assert cli("test", NANO, trained / "best.pth", "--out", "again.json")[0] == 0
    assert json.loads((tmp_path / "again.json").read_text()) == metrics


def test_a_killed_and_resumed_run_ends_as_an_unbroken_one(unbroken, blocks, tmp_path, cli):
    flags = [*tiny_flags(blocks, tmp_path, 6), "--cfg-options", *(f"{key}={value}" for key, value in RECLUSTER.items())]
    kill_once(tmp_path / "last.pth", [sys.executable, *TRAIN, *flags])
    assert 1 <= read_checkpoint(tmp_path / "last.pth").epoch < 6
    # No option needs repeating.
    assert cli("train", NANO, "--work-dir", tmp_path, "--resume")[0] == 0
    assert_same_run(unbroken, tmp_path)
    assert "re-clustered" in (unbroken / "train.log").read_text()


@pytest.mark.parametrize("fatal_save", [1, 2, 7, -1])
def test_resume_after_dying_at_any_save(unbroken, blocks, tmp_path, monkeypatch, fatal_save):
    save, saves = Checkpoint.save, []

    def dying(checkpoint, path):
        if path.parent == tmp_path:
            saves.append(path)
        if len(saves) == fatal_save or (tmp_path / "metrics.json").exists():
            raise KeyboardInterrupt
        save(checkpoint, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", dying)
        train(NANO, tiny_options(blocks, tmp_path, 6, **RECLUSTER))
    assert_same_run(unbroken, train(NANO, {"work_dir": tmp_path, "resume": True}))


def test_workers_do_not_change_the_result(unbroken, blocks, tmp_path):
    workers = {"train_dataloader.num_workers": 2, "val_dataloader.num_workers": 1}
    assert_same_run(unbroken, train(NANO, tiny_options(blocks, tmp_path, 6, **RECLUSTER, **workers)))


def test_more_epochs_stretch_the_schedule_and_mosaic_stays_off(spied):
    steps = []

    def watch(runner, batch):
        steps.append((runner.optim_wrapper.get_lr()["lr"][0], runner.train_dataloader.batch_sampler.sampler.mixing))

    spied(watch, 8)
    unbroken_rates = [rate for rate, _ in steps]
    spied(None, 2)
    steps.clear()
    spied(watch, 8, resume=True)
    assert [rate for rate, _ in steps] == pytest.approx(unbroken_rates[6:])
    assert not any(mixing for _, mixing in steps)


def test_fewer_epochs_than_are_done_just_finish(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (tmp_path / "metrics.json").unlink()
    assert_same_run(unbroken, train(NANO, {"work_dir": tmp_path, "resume": True, "epochs": 3}))


def test_closing_mosaic_reaches_persistent_workers(spied):
    most_boxes = {}

    def watch(runner, batch):
        assert runner.train_dataloader.persistent_workers
        count = int(batch["data_samples"][:, 0].long().bincount().max())
        most_boxes[runner.epoch] = max(most_boxes.get(runner.epoch, 0), count)

    spied(watch, 3, augmentation="high", **{"train_dataloader.num_workers": 1})
    # Each photo has four boxes.
    assert most_boxes[0] > 4 and most_boxes[1] > 4 and most_boxes[2] == 4


def test_persistent_workers_end_with_the_run(spied):
    workers, of_earlier_tests = set(), set(multiprocessing.active_children())
    spied(lambda *_: workers.update(multiprocessing.active_children()), 1, **{"train_dataloader.num_workers": 1})
    assert [worker.exitcode for worker in workers - of_earlier_tests] == [0]


def test_the_saved_weights_are_the_moving_average(spied, tmp_path):
    name, biases = "bbox_head.convs.0.bias", []
    spied(
        lambda runner, batch: biases.append(runner.model.state_dict()[name].clone()), 2, **{"default_hooks.ema.span": 1}
    )
    last = read_checkpoint(tmp_path / "last.pth")
    # A span of 1 is the plain mean of the weights after each step.
    after_each_step = torch.stack([*biases[1:], last.training["raw_weights"][name]])
    torch.testing.assert_close(last.state_dict[name], after_each_step.mean(dim=0))


def test_nan_stops_the_run_and_keeps_the_last_checkpoint(spied, tmp_path):
    def poison(runner, batch):
        if runner.iter == 7:
            runner.model.bbox_head.convs[0].bias.data.fill_(torch.nan)

    with pytest.raises(UserError, match=r"NaN or infinite in epoch 3.*last\.pth still holds epoch 2"):
        spied(poison, 4)
    last = read_checkpoint(tmp_path / "last.pth")
    assert last.epoch == 2 and all(tensor.isfinite().all() for tensor in last.state_dict.values())


def test_early_stopping_holds_after_a_resume(spied, tmp_path):
    options = {"default_hooks.early_stopping.epochs": 2, "optim_wrapper.optimizer.lr": 0.0}
    stopped = read_checkpoint(spied(None, 30, **options) / "last.pth").epoch
    assert stopped < 30 and "Stopping early" in (tmp_path / "train.log").read_text()
    assert read_checkpoint(spied(None, 30, resume=True) / "last.pth").epoch == stopped


def test_a_new_run_keeps_the_earlier_one_even_when_it_starts_from_it(trained, blocks, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    train(
        NANO, tiny_options(blocks, tmp_path, 1, weights=tmp_path / "best.pth", **{"optim_wrapper.optimizer.lr": 1e-5})
    )
    assert_same_run(trained, tmp_path / "earlier_runs/1")
    assert json.loads((tmp_path / "metrics.json").read_text())["mAP50"] > 0.8
    assert "earlier_runs" in json.loads((tmp_path / "options.json").read_text())["weights"]


def test_resume_refuses_other_classes_or_another_model(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    for change, cause in (({"class_names": ["red"]}, "other classes"), ({"model.width_multiple": 0.5}, "size n")):
        with pytest.raises(UserError, match=cause):
            train(NANO, {"work_dir": tmp_path, "resume": True, **change})
    assert_same_run(unbroken, tmp_path)


def test_two_runs_cannot_share_a_work_dir(blocks, tmp_path):
    with FileLock(tmp_path / ".supermarket.lock"), pytest.raises(UserError, match="Another command is writing"):
        train(NANO, tiny_options(blocks, tmp_path))


def test_two_gloo_processes_fine_tune_and_resume(trained, blocks, tmp_path):
    flags = ["--device", "cpu", "--weights", trained / "best.pth", "--cfg-options", "optim_wrapper.optimizer.lr=1e-4"]
    for epochs, more in ((1, []), (2, ["--resume"])):
        command = [*torchrun(), *TRAIN, *tiny_flags(blocks, tmp_path, epochs), *more, *flags]
        out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "processes: 2" in out and out.count("mAP50 ") == 1 and "3 steps an epoch" in out
    last, metrics = read_checkpoint(tmp_path / "last.pth"), json.loads((tmp_path / "metrics.json").read_text())
    assert last.epoch == 2 and metrics["mAP50"] > 0.8
    # The two halves of the validation split add up to what one process scores on all of it.
    assert last.training["best"][0] == pytest.approx(metrics["mAP"], abs=0.03)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_trains_with_amp(blocks, tmp_path):
    train(NANO, tiny_options(blocks, tmp_path, 60, device="cuda"))
    assert "mixed float16" in (tmp_path / "train.log").read_text()
    assert json.loads((tmp_path / "metrics.json").read_text())["mAP50"] > 0.8
