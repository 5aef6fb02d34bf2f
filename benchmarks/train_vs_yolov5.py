"""Time whole training runs of supermarket and of ultralytics/yolov5 on the same work, one after the other.

The peer runs from a checkout and an environment of its own, on a copy of the data, with no network. Linux only.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from harness import add_peer_arguments, measure, peer_environment

REPOSITORY = Path(__file__).parents[1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    parser.add_argument("--data", type=Path, required=True, help="a data.yaml whose photos lie in or below its folder")
    parser.add_argument("--weights", type=Path, required=True, help="an official file, such as yolov5n.pt")
    parser.add_argument("--size", default="n", choices=list("nsmlx"))
    parser.add_argument("--img-size", default="224")
    parser.add_argument("--batch-size", default="32")
    parser.add_argument("--epochs", default="4")
    parser.add_argument("--precisions", nargs="+", default=["auto", "float32"], help="supermarket runs once in each")
    return parser.parse_args()


def run_peer(arguments: argparse.Namespace, shared: list[object], scratch: Path) -> tuple[float, float, float]:
    script = [arguments.peer_python, arguments.peer / "train.py"]
    cost = measure(
        [*script, *shared, "--project", scratch, "--name", "peer"], scratch / "peer.log", peer_environment(scratch)
    )
    with (scratch / "peer/results.csv").open() as results:
        return *cost, max(float(row["metrics/mAP_0.5:0.95"]) for row in csv.DictReader(results, skipinitialspace=True))


def run_ours(size: str, precision: str, shared: list[object], scratch: Path) -> tuple[float, float, float]:
    script = [sys.executable, REPOSITORY / "tools/train.py", f"configs/yolov5{size}_supermarket.py"]
    options = ["--work-dir", scratch / precision, "--cfg-options", f"precision={precision}"]
    cost = measure([*script, *shared, *options], scratch / f"{precision}.log", {})
    return *cost, json.loads((scratch / precision / "metrics.json").read_text())["mAP"]


def writable_copy(data: Path, folder: Path) -> Path:
    """The peer writes caches into its data, and looks for relative paths in its own checkout."""
    shutil.copytree(data.parent, folder)
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    copy = folder / data.name
    copy.write_text(yaml.safe_dump({**yaml.safe_load(data.read_bytes()), "path": str(folder)}))
    return copy


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        shared = [
            *("--data", writable_copy(arguments.data, scratch / "data"), "--weights", arguments.weights.absolute()),
            *("--img-size", arguments.img_size, "--batch-size", arguments.batch_size, "--epochs", arguments.epochs),
        ]
        runs = {"yolov5 `train.py`": run_peer(arguments, shared, scratch)}
        for precision in arguments.precisions:
            runs[f"supermarket, precision {precision}"] = run_ours(arguments.size, precision, shared, scratch)
    peer_seconds = next(iter(runs.values()))[0]
    print("| Run | Seconds | Speed | Peak GB | Val mAP |\n|---|---|---|---|---|")
    for name, (seconds, memory, accuracy) in runs.items():
        print(f"| {name} | {seconds:.0f} | {peer_seconds / seconds:.2f}x | {memory:.1f} | {accuracy:.3f} |")


if __name__ == "__main__":
    main()
