"""Train each segmentor config, and ultralytics' YOLO26n-sem, on a one-class YOLO set, one after the other.

The peer runs from an environment of its own, on a copy of the data, with no network. Linux only.
"""

import argparse
import csv
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import psutil
import yaml
from harness import add_peer_python_argument, cpu_seconds, measure, peer_environment

from supermarket.engine import load_config
from supermarket.engine.checkpoints.encoder_weights import find_encoder_weights
from supermarket.formats.dataset import Dataset
from supermarket.formats.shapes import rectangle

CONFIGS = {"UNet": "unet", "FCN": "fcn", "Classic UNet, from scratch": "unet_classic"}


def polygons_only(dataset: Dataset, folder: Path) -> Path:
    """The peer refuses label files with box rows."""
    for split in dataset.splits:
        for role in ("images", "labels"):
            (folder / role / split.name).mkdir(parents=True)
        for record in split.records:
            shutil.copyfile(record.image, folder / "images" / split.name / record.image.name)
            shapes = record.shapes(dataset.class_names)
            outlines = [part for shape in shapes for part in shape.parts or [rectangle(shape.box)]]
            rows = ["0 " + " ".join(map(str, (outline / record.size_wh).clip(0, 1).ravel())) for outline in outlines]
            (folder / "labels" / split.name / f"{record.image.stem}.txt").write_text("\n".join(rows))
    fields = {"path": str(folder), "train": "images/train", "val": "images/val", "names": list(dataset.class_names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(fields))
    return folder / "data.yaml"


def scores(history: Path, column: str) -> list[float]:
    lines = history.read_text().splitlines() if history.exists() else []
    return [float(row.get(column) or 0) for row in csv.DictReader(lines)]


def cells(command: list[object], log: Path, environment: dict, read: Callable[[], list[float]], target: float) -> str:
    """The last and the best IoU, and CPU seconds until it first passed ``target`` and in all."""
    samples = []

    def watch(process: psutil.Process) -> None:
        samples.append((cpu_seconds(process), max(read(), default=0)))

    measure(command, log, environment, watch)
    passed = next((f"{seconds:.0f}" for seconds, best in samples if best >= target), "never")
    return f"{read()[-1]:.3f} | {max(read()):.3f} | {passed} | {samples[-1][0]:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_python_argument(parser)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--img-size", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--target", type=float, default=0.5, help="the IoU to which time is taken")
    parser.add_argument("--models", nargs="+", default=list(CONFIGS.values()))
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    arguments = parser.parse_args()
    dataset = Dataset(arguments.data)
    (name,) = dataset.class_names
    find_encoder_weights(load_config("configs/unet_supermarket.py").encoder_weights)  # The runs have no network.
    print(f"| Model | Last IoU | Best IoU | CPU s to {arguments.target} | CPU s in all | Best with `--tta` |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        scratch, ours = Path(folder), [sys.executable, "-m", "supermarket"]
        settings = {"imgsz": arguments.img_size, "epochs": arguments.epochs, "project": folder, "name": "peer"}
        settings["data"] = str(polygons_only(dataset, scratch / "data"))
        script = f"from ultralytics import YOLO; YOLO('yolo26n-sem.yaml').train(**{settings!r})"
        peer = ([arguments.peer_python, "-c", script], scratch / "peer.log", peer_environment(scratch))
        row = cells(*peer, lambda: scores(scratch / "peer/results.csv", "metrics/mIoU"), arguments.target)
        print(f"| ultralytics YOLO26n-sem, from scratch | {row} | |", flush=True)
        for title, config in CONFIGS.items():
            if config not in arguments.models:
                continue
            run, log = (arguments.keep or scratch).absolute() / config, scratch / f"{config}.log"
            options = ["--data", dataset.path, "--img-size", arguments.img_size, "--epochs", arguments.epochs]
            command = [*ours, "train", f"configs/{config}_supermarket.py", *options, "--work-dir", run]
            row = cells(command, log, {}, lambda run=run: scores(run / "history.csv", f"IoU_{name}"), arguments.target)
            measure([*ours, "test", run / "best.pth", "--tta", "--out", run / "tta.json"], log, {})
            with_tta = json.loads((run / "tta.json").read_text())["per_class"][name]["IoU"]
            print(f"| {title} | {row} | {with_tta:.3f} |", flush=True)


if __name__ == "__main__":
    main()
