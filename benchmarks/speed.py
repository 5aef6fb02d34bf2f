"""Time every feature beside the peers, and on an input ten times as large. It prints the tables of docs/benchmarks.md.

Each figure is a whole process with no network, run on its own. The peers run from an environment of their own, which
needs each back end's packages. --data holds groceries, snacks, gaps, coco64 and weights/yolov5n.pt. Linux only.
"""

import argparse
import tempfile
from pathlib import Path

import speed_growth
import speed_inference
import speed_training
from harness import absolute, add_peer_arguments
from speed_table import Bench

PARTS = {
    "training": speed_training.detectors,
    "accuracy": speed_training.time_to_accuracy,
    "segmentors": speed_training.segmentors,
    "validation": speed_inference.validation,
    "prediction": speed_inference.prediction,
    "backends": speed_inference.back_ends,
    "growth": speed_growth.growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    parser.add_argument("--data", type=absolute, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    print("| Work | supermarket | yolov5 | ultralytics | Speed | In float32 |\n" + "|---" * 6 + "|")
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Bench(arguments.peer, arguments.peer_python, arguments.data, Path(scratch)))


if __name__ == "__main__":
    main()
