"""Adding five products in 10 epochs, with and without replay, beside plain fine-tuning and joint training.

With --data, the last five classes of a dataset are new, and each photo goes to the side that it has boxes of.
Without, drawn demo shelves mix 19 old and 5 new products, and only the new are labelled.
Every model is scored on the same fully labelled validation photos. Finished runs in --out are not repeated.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import supermarket
from supermarket.curation.convert import convert
from supermarket.datasets.demo import write_demo_store
from supermarket.engine import train
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.evaluation.detection import evaluate
from supermarket.formats.dataset import Dataset, read_split

NEW, NANO, INCREMENTAL = 5, "configs/yolov5n_supermarket.py", "configs/yolov5_incremental.py"


def labelled_only(dataset: Dataset, names: tuple[str, ...], out: Path) -> Path:
    """The photos that have boxes of ``names``, with no other labels. Every class stays listed."""
    if not out.exists():
        kept = (
            split.renumbered(names, dataset.class_names).renumbered(dataset.class_names) for split in dataset.splits
        )
        splits = {split.name: [record for record in split.records if len(record.labels)] for split in kept}
        convert(dataset, "coco", out, link=True, resplit=lambda _: splits)
    return out


def trained(config: str, work_dir: Path, **options: object) -> Path:
    if not (work_dir / "metrics.json").exists():
        train(config, {"work_dir": work_dir, **options})
    return work_dir / "best.pth"


def row(name: str, model: Path, data: Dataset, groups: list[tuple[str, ...]]) -> str:
    predictor = supermarket.load(model)
    scores = evaluate(predictor, read_split(data.path, "val", predictor.class_names, data.class_names)).to_dict()[
        "per_class"
    ]
    means = (fmean(scores.get(name, {key: 0})[key] for name in group) for key in ("AP", "F1") for group in groups)
    return f"| {name} | " + " | ".join(f"{mean:.3f}" for mean in means) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--data")
    parser.add_argument("--weights", help="that the old and the joint model start from")
    parser.add_argument("--img-size", type=int, default=320)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    out, start = arguments.out, {key: getattr(arguments, key) for key in ("weights", "img_size", "batch_size")}
    whole = Dataset(arguments.data or write_demo_store(out / "mixed", 100, 60, seed=1, launched=NEW))
    groups = [whole.class_names[:-NEW], whole.class_names[-NEW:]]
    old_data = (
        labelled_only(whole, groups[0], out / "old") if arguments.data else write_demo_store(out / "old", products=19)
    )
    new_data = labelled_only(whole, groups[1], out / "new")

    models = {
        "The old model": trained(NANO, out / "old_model", data=old_data, class_names=groups[0], epochs=20, **start)
    }
    # Without its data's path, no run can look at the old photos, not even to choose its best epoch.
    old = read_checkpoint(models["The old model"])
    replace(old, trained_on=replace(old.trained_on, path=None)).save(weights := out / "old_model.pth")
    adding = {"weights": weights, "data": new_data, "epochs": 10}
    models["With replay"] = trained(INCREMENTAL, out / "replay", replay=old_data, **adding)
    models["With no old data"] = trained(INCREMENTAL, out / "no_replay", **adding)
    # Its head lists the old classes too, so that they keep their rows and can be scored.
    models["Plain fine-tuning"] = trained(NANO, out / "plain", **start | adding)
    if arguments.data:
        models["Joint training, 20 epochs"] = trained(NANO, out / "joint", data=whole.path, epochs=20, **start)
    print("| | Old mAP | New mAP | Old F1 | New F1 |\n|---|---|---|---|---|")
    for name, model in models.items():
        print(row(name, model, whole, groups))


if __name__ == "__main__":
    main()
