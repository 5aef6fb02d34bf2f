import json
import os
import shutil
import subprocess
import sys

import pytest
from support import NANO, REPOSITORY, tiny_flags


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train configs/yolov5_supermarket.py", "Did you mean 'configs/yolov5"),
        ("train configs/_base_/default_runtime.py", "not a training config"),
        ("train {nano} --data nowhere.yaml", "nowhere.yaml does not exist"),
        ("train {nano} --data=", "path is empty"),
        ("train {nano} --data .", "is not a dataset"),
        ("train {nano} --data {data} --weights nowhere.pt", "nowhere.pt does not exist"),
        ("train {nano} --data {data} --epochs 0", "epochs must be a whole number"),
        ("train {nano} --data {data} --img-size 100000", "32 to 8192 pixels"),
        ("train {nano} --data {data} --device cuda:64", "no GPU 64"),
        ("train {nano} --data {data} --device 0,1", "use torchrun"),
        ("train {nano} --data {data} --cfg-options epoch=3", "Did you mean 'epochs'"),
        ("train {nano} --data {data} --cfg-options epochs", "KEY=VALUE"),
        ("train {nano} --data {data} --cfg-options augmentation=none", "low, medium, high"),
        ("train {nano} --data {data} --cfg-options class_names=[redd]", "Did you mean 'red'"),
        ("train {nano} --data {data} --cfg-options model.bbox_head.num_classes=5", "gives 3 classes"),
        ("train {nano} --data {data} --cfg-options model.bbox_head.loss_cls.type=Nope", "Nope is not in the"),
        ("train {nano} --data {data} --cfg-options model.bbox_head.colour=1", "'colour'"),
        ("train {nano} --data {data} --cfg-options custom_imports.imports=nowhere", "PYTHONPATH"),
        ("train {nano} --data {data} --work-dir {data}/run", "data.yaml/run"),
        ("train {nano} --data {data} --replay {data}", "yolov5_incremental.py"),
        ("test {data}", "is not a checkpoint"),
        ("test {model} --split test", "has no test split"),
        ("predict {model} nowhere --out out", "nowhere is not a file or folder"),
        ("predict {model} . --out out", "holds no images"),
        ("predict {model} {data.parent} --out out --conf 25", "between 0 and 1"),
    ],
)
def test_a_mistake_ends_in_one_line(cli, blocks, trained, tmp_path, arguments, cause):
    code, _, error = cli(
        *(word.format(nano=NANO, data=blocks, model=trained / "best.pth") for word in arguments.split())
    )
    assert code == 1 and cause in error and error.count("\n") == 1
    assert not list(tmp_path.rglob("demo_store"))


def test_the_demo_trains_with_no_data(cli, tmp_path):
    small = ["--cfg-options", "demo_store.train_photos=4", "demo_store.val_photos=2"]
    code, out, _ = cli("train", "configs/yolov5s_supermarket.py", "--epochs", 1, *small)
    assert code == 0 and "No data given" in out and "24 classes" in out
    assert json.loads((tmp_path / "work_dirs/yolov5s_supermarket/metrics.json").read_text())["photos"] == 2


def test_an_ascii_terminal_gets_chinese_names_escaped(blocks, tmp_path):
    command = [sys.executable, REPOSITORY / "tools/data.py", "check", blocks, "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "ascii"}, check=True)
    assert rb"\u7eff\u8336" in result.stdout


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", REPOSITORY / "tools/predict.py", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-images" in result.stdout
    assert not {"torch", "numpy", "mmengine"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


WATCHED = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") or event == "subprocess.Popen" and "pip" in arguments[1]:
        print("CALLED OUT", event, arguments, file=sys.stderr)
        raise SystemExit(9)
sys.addaudithook(watch)
import supermarket.cli
print(supermarket.cli.__file__)
sys.exit(supermarket.cli.main(sys.argv[1:]))
"""


def test_a_wheel_trains_from_any_folder_without_calling_out(blocks, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY, source, ignore=shutil.ignore_patterns(".*", "work_dirs", "build", "*.egg-info"))
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True, capture_output=True
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    command = [sys.executable, "-c", WATCHED, "train", NANO, *tiny_flags(blocks, "run", 1)]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(str(tmp_path / "site")) and (tmp_path / "run/best.pth").exists()
