"""The rule for every command that writes: lose no file, keep off the inputs, lock, and leave a whole result."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.hooks import Hook
from mmengine.runner import Runner
from support import BLOCK_COLOURS, NANO, Camera, read_lines, tiny_flags, voc_xml, wait_for, write_text

from supermarket.engine import load_config, prepare_config, train
from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.output import claim
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.outputs import writer as outputs
from supermarket.runtime.outputs.videos import VideoFile

CALIBRATE = "configs/compress/calibrate.py {checkpoint} --cfg-options deploy=None calibration_photos=2 max_drop=1"
TRAIN = f"{NANO} --data {{data}} --epochs 1 --img-size 64"
# Each command, writing into `out`, with some of the files that it writes there.
COMMANDS = {
    "predict {bundle} {photos} --out out --save-txt --save-crops": "predictions.jsonl pictures/0.jpg classes.txt",
    "audit {bundle} {photos} --out out": "audit.csv audit.json report.html",
    "test {bundle} --out out/m.json": "m.json m_plots/pr_curves.png",
    "benchmark {bundle} --runs 1 --out out/b.json": "b.json",
    "data check {data} --out out": "report.json classes.png",
    "data browse {data} --batches 0 --out out": "val/00000_0.jpg",
    "data convert {data} --to yolo --out out": "data.yaml",
    "data split {data} --out out": "data.yaml",
    "data demo --train-photos 1 --val-photos 1 --out out": "data.yaml",
    "deploy configs/deploy/onnxruntime.py {checkpoint} --work-dir out": "bundle.json",
    f"train {TRAIN} --work-dir out": "metrics.json history.csv plots/curves.png best.pth",
    f"compress {CALIBRATE} --work-dir out": "report.json metrics.json plots/compression.png",
    f"tune {TRAIN} --trials 1 --work-dir out": "trials.csv best_config.py",
}
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.partition(" {")[0][:12])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def words(blocks, trained, bundle_of):
    names = {"bundle": bundle_of("detector", "onnxruntime"), "checkpoint": trained / "best.pth", "data": blocks}
    return lambda command: command.format(photos=blocks.parent / "images/val", **names).split()


@pytest.fixture
def run(cli, words):
    return lambda command: cli(*words(command))


@pytest.fixture
def shop(blocks, tmp_path):
    """A flat labelImg folder."""
    for record in Dataset(blocks).split("train").records[:10]:
        objects = [(list(BLOCK_COLOURS)[label], box) for label, box in zip(record.labels, record.boxes, strict=True)]
        write_text(tmp_path / "shop" / f"{record.image.stem}.xml", voc_xml(objects, record.size_wh))
        shutil.copy(record.image, tmp_path / "shop")
    return tmp_path / "shop"


def with_files_limited_to(size, words, folder):
    """Run a command that cannot write a larger file. Such a write fails as one to a full disk does."""
    return subprocess.run(
        [sys.executable, "-B", "-m", "supermarket", *map(str, words)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        cwd=folder,
        capture_output=True,
        text=True,
    )


@each_command
def test_a_users_file_is_never_replaced(run, command, tmp_path):
    for name in COMMANDS[command].split():
        write_text(tmp_path / "out" / name, "mine")
        code, _, error = run(command)
        assert code == 1 and ("is not from" in error or "not empty" in error)
        assert contents(tmp_path / "out") == {Path(name): b"mine"}
        shutil.rmtree(tmp_path / "out")


@each_command
def test_nothing_is_written_into_a_dataset(run, command, shop):
    before = contents(shop)
    code, _, error = run(command.replace(" out", " shop/out"))
    assert code == 1 and f"lies in the dataset {shop}" in error
    assert contents(shop) == before and not (shop / "out").exists()


def test_further_down_only_a_dataset_that_is_read_is_barred(run, shop):
    assert "lies in the dataset" in run("predict {bundle} shop --out shop/project/out --save-txt")[2]
    before = [(record.image, record.boxes.tolist()) for record in Dataset(shop).records]
    assert run("predict {bundle} {photos} --out shop/project/out --save-txt --save-crops")[0] == 0
    assert [(record.image, record.boxes.tolist()) for record in Dataset(shop).records] == before


@each_command
def test_a_second_command_is_kept_out(run, command, tmp_path):
    name, is_one_file = COMMANDS[command].split()[0], command.startswith(("test", "benchmark"))
    with claim(tmp_path / "out", "another", [name], shared=is_one_file):
        code, _, error = run(command)
    assert code == 1 and "Another command is writing" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", list(COMMANDS)[:6], ids=lambda command: command.partition(" {")[0])
def test_a_command_replaces_its_own_result_until_someone_changes_it(run, command, tmp_path):
    assert run(command)[0] == 0
    write_text(tmp_path / "out/notes.txt", "mine")
    assert run(command)[0] == 0
    changed = tmp_path / "out" / COMMANDS[command].split()[-1]
    changed.write_bytes(changed.read_bytes()[:-1] + b"!")
    before = contents(tmp_path / "out")
    code, _, error = run(command)
    assert code == 1 and f"{changed} has been changed" in error
    assert contents(tmp_path / "out") == before and before[Path("notes.txt")] == b"mine"


@pytest.mark.parametrize("command", ["test", "benchmark --runs 1"])
def test_figures_replace_neither_the_model_nor_a_label_file(cli, command, trained, blocks, tmp_path):
    model, data = shutil.copy(trained / "best.pth", tmp_path), shutil.copytree(blocks.parent, tmp_path / "data")
    before = contents(tmp_path)
    for out in (model, data / "labels/val/0.txt", data / "data.yaml"):
        assert cli(*command.split(), model, "--out", out)[0] == 1
    assert contents(tmp_path) == before


def test_a_new_prediction_leaves_no_stale_crops_or_labels(run, tmp_path):
    assert run("predict {bundle} {photos} --out out --save-txt --save-crops")[0] == 0
    write_text(tmp_path / "out/crops/.DS_Store", "left by a file manager")
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    assert run("predict {bundle} {photos}/1.png --out copy --save-txt --save-crops --classes red")[0] == 0
    (line,) = read_lines(tmp_path / "copy/predictions.jsonl")
    assert len(list((tmp_path / "copy/crops").rglob("*.jpg"))) == len(line["boxes"]) < 4
    assert os.listdir(tmp_path / "copy/labels") == ["1.txt"]


def test_corrected_labels_outlast_runs_with_and_without_labels(run, tmp_path):
    assert run("predict {bundle} {photos} --out out --save-txt")[0] == 0
    write_text(tmp_path / "out/labels/0.txt", "1 0.5 0.5 0.1 0.1\n")
    labels = contents(tmp_path / "out/labels")
    assert run("predict {bundle} {photos}/1.png --out out --save-txt")[0] == 1
    code, said, _ = run("predict {bundle} {photos} --out out")
    assert code == 0 and "left as they were: labels" in said
    assert contents(tmp_path / "out/labels") == labels and (tmp_path / "out/classes.txt").exists()


def test_results_go_neither_among_the_photos_nor_over_them(run, blocks, tmp_path):
    photos = shutil.copytree(blocks.parent / "images/val", tmp_path / "photos")
    for command in ("predict", "audit"):
        assert "never go among the photos" in run(f"{command} {{bundle}} photos --out photos")[2]
    assert "among the photos" in run("deploy configs/deploy/ncnn.py {checkpoint} --data photos --work-dir photos")[2]
    for _ in range(2):
        assert run("predict {bundle} photos --out photos/results")[0] == 0
        assert len(read_lines(photos / "results/predictions.jsonl")) == 6
    assert "is an input" in run("predict {bundle} photos/results/pictures --out photos/results")[2]


def test_a_users_folder_is_not_taken_for_results_by_its_name(run, blocks, tmp_path):
    shutil.copytree(blocks.parent / "images/val", tmp_path / "site/pictures")
    assert run("predict {bundle} site/pictures --out site --no-images")[0] == 0
    for out in ("site", "out"):
        assert run(f"predict {{bundle}} site --out {out} --no-images")[0] == 0
        assert len(read_lines(tmp_path / out / "predictions.jsonl")) == 6


def test_a_folder_of_results_that_has_become_a_dataset_gets_no_more_guesses(run, blocks, tmp_path):
    shutil.copytree(blocks.parent / "images/val", tmp_path / "site/images")
    for _ in range(2):
        assert run("predict {bundle} site/images --out site --save-txt")[0] == 0
    write_text(tmp_path / "site/images/0.xml", voc_xml())
    assert "would be taken for its own" in run("predict {bundle} site/images --out site --save-txt")[2]


def test_a_runner_built_directly_holds_its_work_dir_only_while_it_trains(blocks, tmp_path):
    class Failing(Hook):
        def before_train_epoch(self, runner):
            with claim(tmp_path, "predict", ["a"]):
                pass

    config = load_config(NANO)
    config.merge_from_dict({"data": str(blocks), "work_dir": str(tmp_path), "img_size": 64})
    runner = Runner.from_cfg(prepare_config(config))
    runner.register_hook(Failing())
    with pytest.raises(UserError, match="Another command is writing"):
        runner.train()
    with claim(tmp_path, "predict", ["a"]):
        assert (tmp_path / "resolved_config.py").exists()


def test_a_run_from_inside_its_dataset_leaves_the_dataset_as_it_was(cli, shop, monkeypatch):
    before = [record.image for record in Dataset(shop).records]
    monkeypatch.chdir(shop)
    assert cli("train", NANO, "--data", ".", "--epochs", 1, "--img-size", 64)[0] == 0
    assert [record.image for record in Dataset(shop).records] == before


def test_a_resumed_run_keeps_a_copy_of_what_someone_changed(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    write_text(tmp_path / "history.csv", "my notes")
    train(NANO, {"work_dir": tmp_path, "resume": True, "epochs": 61})
    assert contents(tmp_path / "earlier_runs") == {Path("1/history.csv"): b"my notes"}
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 62


def test_deploying_again_keeps_a_bundle_whose_thresholds_were_edited(run, bundle_of, tmp_path):
    live = shutil.copytree(bundle_of("detector", "onnxruntime"), tmp_path / "live")
    manifest = json.loads((live / "bundle.json").read_text())
    manifest["thresholds"]["conf"] = 0.987
    write_text(live / "bundle.json", json.dumps(manifest))
    assert run("deploy configs/deploy/onnxruntime.py {checkpoint} --work-dir live")[0] == 0
    assert json.loads((live / "earlier_runs/1/bundle.json").read_text()) == manifest
    assert Bundle.read(live).box_filter.conf != 0.987


def test_on_a_full_disk_the_earlier_audit_stays_whole(run, words, tmp_path):
    assert run("audit {bundle} {photos}/0.png --out out")[0] == 0
    before = contents(tmp_path / "out")
    # There is room for the table and the JSON, but not for the page.
    result = with_files_limited_to(40_000, words("audit {bundle} {photos} --out out"), tmp_path)
    assert result.returncode == 1 and result.stderr.startswith("Error: Cannot write in")
    assert contents(tmp_path / "out") == before


def test_on_a_full_disk_no_unplayable_video_is_left(run, words, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "walk.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (192, 128))
    for seed in range(20):
        video.write(np.random.default_rng(seed).integers(0, 255, (128, 192, 3), np.uint8))
    video.release()
    assert run("predict {bundle} {photos} --out out")[0] == 0
    before = contents(tmp_path / "out")
    result = with_files_limited_to(100_000, words("predict {bundle} walk.avi --out out"), tmp_path)
    assert result.returncode == 1 and "Error: Cannot write the video walk.mp4" in result.stderr
    assert contents(tmp_path / "out") == before


def test_on_a_full_disk_training_ends_in_one_line(blocks, tmp_path):
    result = with_files_limited_to(1_000_000, ["train", NANO, *tiny_flags(blocks, "run", 1)], tmp_path)
    assert result.returncode == 1 and result.stderr.startswith("Error: Cannot write in")
    assert result.stderr.count("\n") == 1 and not list(tmp_path.rglob("*.pth*"))


@pytest.fixture
def camera(blocks):
    server = Camera(cv2.imread(str(blocks.parent / "images/val/1.png")))
    yield server
    server.cut = True
    server.shutdown()


def test_a_streams_video_keeps_only_its_latest_two_parts(run, camera, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_STREAM_VIDEO_BYTES", 1)
    for _ in range(2):
        assert run(f"predict {{bundle}} {camera.url} --out out --max-frames 30")[0] == 0
    videos = [cv2.VideoCapture(str(path)) for path in (tmp_path / "out/pictures").iterdir()]
    assert 1 <= len(videos) <= 2 and all(video.read()[0] for video in videos)
    assert sum(video.get(cv2.CAP_PROP_FRAME_COUNT) for video in videos) < 30
    assert len(read_lines(tmp_path / "out/predictions.jsonl")) == 30 and not (tmp_path / "out/earlier_runs").exists()


def test_a_streams_results_show_at_once_and_a_killed_run_does_not_block_the_next(run, words, camera, tmp_path):
    command, lines = f"predict {{bundle}} {camera.url} --out out --save-txt", tmp_path / "out/predictions.jsonl"
    process = subprocess.Popen([sys.executable, "-m", "supermarket", *words(command)], cwd=tmp_path)
    try:
        wait_for(lambda: lines.exists() and lines.read_text().count("\n") > 3)
        assert "Another command is writing" in run("predict {bundle} {photos} --out out")[2]
    finally:
        process.kill()
        process.wait()
    killed = lines.read_bytes()
    assert run(f"{command} --max-frames 2")[0] == 0
    assert len(read_lines(lines)) == 2 and (tmp_path / "out/earlier_runs/1/predictions.jsonl").read_bytes() == killed


def test_ctrl_c_between_writing_a_frame_and_counting_it_keeps_the_video(tmp_path):
    picture = np.zeros((64, 64, 3), np.uint8)
    video = VideoFile(tmp_path / "a.mp4", picture, 10)
    video.add(picture)
    video._writer.write(picture)
    video.close()
    assert cv2.VideoCapture(str(tmp_path / "a.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 2


def test_a_rename_that_fails_part_way_restores_the_old_result(tmp_path, monkeypatch):
    def write(text):
        with claim(tmp_path, "audit", ["a", "b"]) as output, output.staged() as scratch:
            for name in "ab":
                write_text(scratch / name, text)

    def rename(path, target):
        if path.parts[-2:] == ("new", "b"):
            raise PermissionError
        os.rename(path, target)

    write("old")
    with monkeypatch.context() as patched, pytest.raises(PermissionError):
        patched.setattr(Path, "rename", rename)
        write("new")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["old", "old"]
    write("newer")


_NAMES = st.sampled_from(["a", "sub/b", "sub/ü\n.txt", "sub/.hidden"])


@given(st.lists(st.tuples(st.sampled_from(["command", "user"]), st.sets(_NAMES, min_size=1)), max_size=6))
def test_no_order_of_runs_and_edits_loses_a_users_file(tmp_path_factory, steps):
    folder, users = tmp_path_factory.mktemp("ledger"), {}
    for number, (who, names) in enumerate(steps):
        texts = dict.fromkeys(names, f"{who} {number}")
        if who == "user":
            users |= {write_text(folder / name, text): text for name, text in texts.items()}
            continue
        try:
            with claim(folder, "predict", ["sub", "a"]) as output, output.staged() as scratch:
                for name, text in texts.items():
                    write_text(scratch / name, text)
        except UserError:
            assert users
        else:
            assert {str(path) for path in contents(folder)} == {*names, ".supermarket.jsonl"}
    assert all(path.read_text() == text for path, text in users.items())
