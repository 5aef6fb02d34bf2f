"""The second table of speed.py: each feature on an input and on one ten times as large, which no peer has to match.

Inputs are generated: coloured packs in rows, on which a model is first trained for a moment.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from speed_table import Bench, Command

from supermarket.formats.images.reading import write_image
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.shapes import Shape

CELL_WH = (32, 48)


def write_shelves(folder: Path, photos: int, classes: int, products: int) -> Path:
    """A fifth of the photos are for validation."""
    random, columns = np.random.default_rng(0), int(np.ceil((1.5 * products) ** 0.5))
    size_wh = (max(224, CELL_WH[0] * columns), max(224, CELL_WH[1] * -(-products // columns)))
    colours = np.random.default_rng(1).integers(110, 256, (classes, 3))
    for index in range(photos):
        split, image, rows = "val" if index % 5 == 4 else "train", np.full((*size_wh[::-1], 3), 40, np.uint8), []
        for place, label in enumerate(random.integers(classes, size=products).tolist()):
            x, y = place % columns * CELL_WH[0] + int(random.integers(4)), place // columns * CELL_WH[1] + 4
            image[y : y + 38, x : x + 24] = colours[label]
            rows.append(format_row(label, Shape("", (x, y, x + 24, y + 38)), size_wh))
        write_image(folder / f"images/{split}/{index:06d}.jpg", image)
        (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
        (folder / f"labels/{split}/{index:06d}.txt").write_text("".join(rows))
    names = [f"product_{index}" for index in range(classes)]
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")
    return folder


def growth(bench: Bench) -> None:
    print("\n| Work | Small | Large | Times the input | Times the time | Times the memory |\n" + "|---" * 6 + "|")

    def row(work: str, factor: int, *commands: Command) -> None:
        costs = []
        for command in commands:
            for leftover in ("out", "monitor_state"):
                shutil.rmtree(bench.scratch / leftover, ignore_errors=True)
            costs.append(bench.run(command))
        cells = " | ".join(f"{seconds:.1f} s, {memory:.2f} GB" for seconds, memory in costs)
        print(
            f"| {work} | {cells} | {factor} | {costs[1][0] / costs[0][0]:.1f} | {costs[1][1] / costs[0][1]:.1f} |",
            flush=True,
        )

    def shelves(photos: int, classes: int, products: int) -> Path:
        folder = bench.scratch / f"shelves_{photos}_{classes}_{products}"
        return folder if folder.exists() else write_shelves(folder, photos, classes, products)

    def train(data: Path, img_size: int, epochs: int, batch: int = 8) -> Command:
        flags = ["--weights", bench.weights, "--img-size", img_size, "--epochs", epochs, "--batch-size", batch]
        return bench.ours(
            "train", "configs/yolov5n_supermarket.py", "--data", data, *flags, "--work-dir", f"{data}_run"
        )

    sets = [shelves(photos, 50, 20) for photos in (1000, 10_000)]
    for action in (["check"], ["convert", "--to", "coco"], ["split"]):
        row(
            f"`data {action[0]}`, 1,000 and 10,000 photos",
            10,
            *(bench.ours("data", *action, data, "--out", "out") for data in sets),
        )
    few, many = (shelves(200, classes, 20) for classes in (1, 500))
    row("`train`, 1 and 500 classes", 500, train(few, 224, 3), train(many, 224, 3))
    row(
        "`test`, 1 and 500 classes",
        500,
        *(bench.ours("test", f"{data}_run/best.pth", "--split", "all") for data in (few, many)),
    )
    sparse, crowded = (shelves(20, 1, products) for products in (5, 1000))
    row("`train` at 640 px, 5 and 1,000 products a photo", 200, train(sparse, 640, 1), train(crowded, 640, 1))

    bench.run(
        bench.ours(
            "deploy",
            "configs/deploy/onnxruntime.py",
            f"{few}_run/best.pth",
            "--work-dir",
            "bundle",
            "--cfg-options",
            "shape=dynamic",
        )
    )
    by_count = [(shelves(20, 1, products), size) for products, size in ((100, 416), (1000, 1248))]
    for name, words in (
        ("test", ["--split", "all", "--data"]),
        ("predict", ["--out", "out"]),
        ("audit", ["--out", "out"]),
    ):
        commands = (bench.ours(name, "bundle", "--img-size", size, *words, data) for data, size in by_count)
        row(f"`{name}`, 100 and 1,000 products a photo", 10, *commands)
    by_photos = [shelves(photos, 1, 20) / "images" for photos in (200, 2000)]
    for name in ("predict", "audit"):
        row(
            f"`{name}`, 200 and 2,000 photos",
            10,
            *(bench.ours(name, "bundle", photos, "--out", "out") for photos in by_photos),
        )
    files = [bench.scratch / f"monitor_{index}.yaml" for index in range(2)]
    for file, photos in zip(files, by_photos, strict=True):
        file.write_text(
            json.dumps({"bundle": "bundle", "sources": {"shelf": str(photos)}, "host": "127.0.0.1", "port": 0})
        )
    row("`monitor`, 200 and 2,000 photos", 10, *(bench.ours("monitor", file, "--once") for file in files))
