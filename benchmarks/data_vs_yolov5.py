"""Time indexing a large generated set, and the training loader on 12-megapixel photos, beside ultralytics/yolov5.

Each side runs in a process of its own and times itself once its imports are done.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import add_peer_arguments, measure, peer_environment

from supermarket.formats.images.reading import images_under, read_image, write_image

CLASSES, BOXES_PER_PHOTO, LARGE_PHOTOS, BATCH = 500, 10, 96, 16
INDEX_REPEATS = 3
# Both programs take the dataset's folder and a number of epochs, and leave their figures in result.json.
TIMING = """
started = time.perf_counter()
loader = build()
result = {"index_s": time.perf_counter() - started, "gb_by_epoch": []}
started = time.perf_counter()
for epoch in range(int(sys.argv[2])):
    for batch in loader:
        pass
    family = [psutil.Process(), *psutil.Process().children()]
    result["gb_by_epoch"].append(round(sum(member.memory_full_info().pss for member in family) / 1e9, 2))
result["photos_per_s"] = int(sys.argv[2]) * len(loader.dataset) / (time.perf_counter() - started)
Path("result.json").write_text(json.dumps(result))
"""
PRELUDE = "import json, sys, time, psutil\nfrom pathlib import Path\n"
PEER = f"""{PRELUDE}
sys.path.insert(0, sys.argv[3])
import yaml
from utils.dataloaders import create_dataloader
hyp = yaml.safe_load(Path(sys.argv[3], "data/hyps/hyp.scratch-low.yaml").read_text())
def build():
    return create_dataloader(sys.argv[1] + "/images/train", 640, {BATCH}, 32, hyp=hyp, augment=True, shuffle=True)[0]
{TIMING}"""
OURS = f"""{PRELUDE}
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
import supermarket.datasets
from supermarket.engine import load_config, prepare_config
config = load_config("configs/yolov5n_supermarket.py")
# `medium` makes a mosaic of every sample, as the peer's default does.
config.merge_from_dict(dict(data=sys.argv[1], batch_size={BATCH}, cache="none", augmentation="medium"))
config.merge_from_dict(json.loads(sys.argv[3]))
init_default_scope("supermarket")
def build():
    return Runner.build_dataloader(prepare_config(config).train_dataloader, seed=0)
{TIMING}"""


def write_set(folder: Path, pictures: list[np.ndarray], count: int) -> Path:
    random = np.random.default_rng(0)
    (folder / "labels/train").mkdir(parents=True)
    for index in range(count):
        photo = folder / f"images/train/{index:06d}.jpg"
        if index < len(pictures):
            write_image(photo, pictures[index])
        else:
            shutil.copyfile(photo.with_stem(f"{index % len(pictures):06d}"), photo)
        rows = np.hstack(
            [random.uniform(0.1, 0.9, (BOXES_PER_PHOTO, 2)), random.uniform(0.02, 0.2, (BOXES_PER_PHOTO, 2))]
        )
        text = "".join(
            "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(random.integers(CLASSES), *row) for row in rows.tolist()
        )
        (folder / f"labels/train/{index:06d}.txt").write_text(text)
    names = [f"product_{index}" for index in range(CLASSES)]
    (folder / "data.yaml").write_text(f"train: images/train\nval: images/train/000000.jpg\nnames: {names}\n")
    return folder


def run(python: object, program: str, arguments: list, scratch: Path) -> dict:
    # Otherwise the side that ran first would fill the file cache for the other, and share the cores with write-back.
    for file in Path(arguments[0]).rglob("*.*"):
        file.read_bytes()
    os.sync()
    _, peak = measure([python, "-c", program, *arguments], scratch / "log", peer_environment(scratch))
    return {**json.loads((scratch / "result.json").read_text()), "peak_gb": peak}


def median_run(runs: tuple[dict, ...]) -> dict:
    return sorted(runs, key=lambda result: result["index_s"])[len(runs) // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    parser.add_argument(
        "--photos", type=Path, required=True, help="a folder of real shelf photos to build the sets from"
    )
    parser.add_argument("--count", type=int, default=100_000)
    arguments = parser.parse_args()
    photos = [read_image(path) for path in list(images_under(arguments.photos))[:24]]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        # Six photos side by side give 4032x3024 pixels with real detail, which upscaling one would not.
        tiles = [cv2.resize(photo, (1344, 1512)) for photo in photos]
        large = [
            np.vstack([np.hstack(tiles[at : at + 3]), np.hstack(tiles[at + 3 : at + 6])])
            for at in range(len(tiles) - 5)
        ]
        sets = {
            "many": (
                write_set(scratch / "many", [cv2.resize(photo, (180, 320)) for photo in photos], arguments.count),
                0,
            ),
            "large": (write_set(scratch / "large", large, LARGE_PHOTOS), 3),
        }
        ours, peer = {}, {}
        for name, work in sets.items():
            pairs = []
            for _ in range(INDEX_REPEATS if name == "many" else 1):
                (work[0] / "labels/train.cache").unlink(missing_ok=True)  # Each of the peer's scans is a first one.
                pairs.append(
                    (
                        run(sys.executable, OURS, [*work, "{}"], scratch),
                        run(arguments.peer_python, PEER, [*work, arguments.peer], scratch),
                    )
                )
            ours[name], peer[name] = map(median_run, zip(*pairs, strict=True))
            print(
                f"{name}: seconds to index, ours and the peer's:",
                [[round(side["index_s"], 1) for side in pair] for pair in pairs],
            )
        options = json.dumps(
            {"img_size": 32, "augmentation": "low", "batch_size": 64, "train_dataloader.num_workers": 2}
        )
        memory = run(sys.executable, OURS, [scratch / "many", 3, options], scratch)["gb_by_epoch"]
    print("| Work | yolov5 | supermarket | Speed |\n|---|---|---|---|")
    cells = (f"{side['many']['index_s']:.1f} s, {side['many']['peak_gb']:.1f} GB" for side in (peer, ours))
    speed = peer["many"]["index_s"] / ours["many"]["index_s"]
    print(f"| Index {arguments.count:,} photos | {' | '.join(cells)} | {speed:.1f}x |")
    rates = [side["large"]["photos_per_s"] for side in (peer, ours)]
    print(
        f"| Load 12-megapixel photos | {rates[0]:.1f} a second | {rates[1]:.1f} a second | {rates[1] / rates[0]:.1f}x |"
    )
    print(f"\nsupermarket's loader with two workers on the large set, GB after each epoch: {memory}")


if __name__ == "__main__":
    main()
