"""Train each config on a long-tailed cut of a one-class-per-photo dataset, with several seeds, and print the table.

Finished runs in the work dir are reused. Only the last epoch is validated, so no epoch is picked by its score.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from supermarket.curation.convert import convert
from supermarket.formats.dataset import Dataset
from supermarket.support.parallel import usable_cores

REPOSITORY = Path(__file__).parents[1]
COLUMNS = ("mAP", "mAP_frequent", "mAP_common", "mAP_rare")
MAX_PHOTOS, MIN_PHOTOS = 150, 4


def parse_arguments() -> argparse.Namespace:
    configs = [*sorted((REPOSITORY / "configs/ablations").glob("*.py")), REPOSITORY / "configs/yolov5n_supermarket.py"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights", required=True, help="yolov5n.pt")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/long_tail"))
    parser.add_argument("--configs", type=Path, nargs="+", default=configs)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", default="12")
    return parser.parse_args()


def write_cut(data: str, folder: Path) -> None:
    """Training photos fall geometrically from the commonest class to the rarest. Validation stays whole."""
    dataset, random = Dataset(data), np.random.default_rng(0)
    train = dataset.split("train")
    ranking = np.argsort(-train.photos_per_class(), kind="stable")
    kept = []
    for label, count in zip(ranking, np.geomspace(MAX_PHOTOS, MIN_PHOTOS, len(ranking)), strict=True):
        photos = [record for record in train.records if set(record.labels) == {label}]
        kept += [photos[index] for index in random.permutation(len(photos))[: round(count)]]
    splits = {"train": kept, "val": dataset.split("val").records}
    convert(dataset, "yolo", folder, link=True, resplit=lambda _: splits)


def train(arguments: argparse.Namespace, config: Path, seed: int) -> list[float]:
    work_dir = arguments.work_dir / f"{config.stem}_{seed}"
    if not (work_dir / "metrics.json").exists():
        command = [
            *(sys.executable, "-m", "supermarket", "train", config, "--data", arguments.work_dir / "data"),
            *("--weights", arguments.weights, "--img-size", 224, "--batch-size", 32, "--epochs", arguments.epochs),
            *("--seed", seed, "--work-dir", work_dir, "--cfg-options", f"train_cfg.val_interval={arguments.epochs}"),
        ]
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1"}
        subprocess.run(list(map(str, command)), env=one_thread, stdout=subprocess.DEVNULL, check=True)
    metrics = json.loads((work_dir / "metrics.json").read_text())
    return [metrics[column] for column in COLUMNS]


def main() -> None:
    arguments = parse_arguments()
    if not (arguments.work_dir / "data").exists():
        write_cut(arguments.data, arguments.work_dir / "data")
    runs = [(config, seed) for seed in range(arguments.seeds) for config in arguments.configs]
    with ThreadPoolExecutor(usable_cores()) as pool:
        scores = np.array(list(pool.map(lambda run: train(arguments, *run), runs)))
    print("| Config | mAP | Frequent | Common | Rare |\n|---|---|---|---|---|")
    for index, config in enumerate(arguments.configs):
        own = scores[index :: len(arguments.configs)]
        cells = (f"{mean:.3f} ± {spread:.3f}" for mean, spread in zip(own.mean(0), own.std(0, ddof=1), strict=True))
        print(f"| `{config.name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
