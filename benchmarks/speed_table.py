"""What the parts of speed.py share: the three programs, their inputs, and a row of the table."""

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import yaml
from harness import OURS, measure, peer_environment

from supermarket.formats.dataset import Dataset
from supermarket.formats.images.reading import images_under, read_image, write_image
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.shapes import Shape, rectangle

Command = list[object]


@dataclass
class Bench:
    peer: Path
    peer_python: Path
    data: Path
    scratch: Path

    def __post_init__(self) -> None:
        # The peers' environment has no MLflow, and they would log to it too.
        self.environment = peer_environment(self.scratch) | {"SUPERMARKET_TRACKING": "off"}
        self.weights = shutil.copy(self.data / "weights/yolov5n.pt", self.scratch)

    def ours(self, *words: object) -> Command:
        return [*OURS, *words]

    def yolov5(self, script: str, *words: object) -> Command:
        folder = [] if script == "export.py" else ["--project", self.scratch, "--name", "yolov5", "--exist-ok"]
        return [self.peer_python, self.peer / script, *words, *folder]

    def ultralytics(self, model: str, action: str, **settings: object) -> Command:
        settings |= {"project": str(self.scratch), "name": "ultralytics", "exist_ok": True}
        call = f"YOLO({model!r}).{action}(**{settings!r})"
        call = f"[None for _ in {call}]" if settings.get("stream") else call
        opening = "import sys; sys.modules['openvino_telemetry'] = None; from ultralytics import YOLO"
        return [self.peer_python, "-c", f"{opening}; {call}"]

    def run(self, command: Command, watch: object = None) -> tuple[float, float]:
        return measure(command, self.scratch / "run.log", self.environment, watch)

    def seconds(self, *commands: Command | None, rounds: int = 1) -> list[float | None]:
        """Each command's median, of rounds in turn, so that a busy moment slows all alike."""
        times = [[command and self.run(command)[0] for command in commands] for _ in range(rounds)]
        return [column[0] and statistics.median(column) for column in zip(*times, strict=True)]

    def copy_of(self, name: str, train: int, val: int, outlines: bool = False) -> Path:
        """So many of a set's photos, evenly spaced or repeated, as the peers need them: writable, in YOLO form."""
        dataset, folder = Dataset(self.data / name, as_stated=True), self.scratch / f"{name}_{train}_{val}"
        for split, count in (("train", train), ("val", val)):
            records = dataset.split(split).records
            for role in ("images", "labels"):
                (folder / role / split).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                record = records[index * len(records) // count]
                shutil.copyfile(record.image, folder / f"images/{split}/{index:05d}{record.image.suffix}")
                shapes = [
                    Shape(shape.name, shape.box, (shape.parts or (rectangle(shape.box),)) if outlines else ())
                    for shape in record.shapes(dataset.class_names)
                ]
                rows = (format_row(dataset.class_names.index(shape.name), shape, record.size_wh) for shape in shapes)
                (folder / f"labels/{split}/{index:05d}.txt").write_text("".join(rows))
        fields = {"path": str(folder), "train": "images/train", "val": "images/val", "names": list(dataset.class_names)}
        (folder / "data.yaml").write_text(yaml.safe_dump(fields))
        return folder / "data.yaml"

    def shelf_photos(self, name: str, count: int, twelve_megapixels: bool = False) -> Path:
        photos, folder = list(images_under(self.data / "snacks")), self.scratch / name
        folder.mkdir()
        for index, photo in enumerate(islice(cycle(photos), count)):
            if twelve_megapixels:  # Six side by side have real detail, which upscaling one would not.
                tiles = [cv2.resize(read_image(one), (1344, 1512)) for one in islice(cycle(photos), index, index + 6)]
                write_image(folder / f"{index:05d}.jpg", np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]))
            else:
                shutil.copyfile(photo, folder / f"{index:05d}.jpg")
        return folder


def print_row(
    work: str, ours: float, peers: Sequence[float | None], float32: float | None = None, unit: str = "s"
) -> None:
    """Speeds are against the faster peer."""
    best = min(filter(None, peers))
    cells = [f"{time:.3g} {unit}" if time else "" for time in (ours, *peers)]
    print(f"| {work} | {' | '.join(cells)} | {best / ours:.1f}x | {best / (float32 or ours):.1f}x |", flush=True)
