"""Check, convert, split and view a dataset, fit anchors to it, or draw the demo store. The source is never changed."""

import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from supermarket.cli.common import DATA_HELP, add_action
from supermarket.errors import UserError

logger = logging.getLogger(__name__)
_FORMATS = ("coco", "yolo", "masks")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket data`` to its parser."""
    actions = parser.add_subparsers(dest="action", required=True)
    _add_check_arguments(add_action(actions, check))
    _add_convert_arguments(add_action(actions, convert))
    _add_split_arguments(add_action(actions, split))
    _add_browse_arguments(add_action(actions, browse))
    _add_anchors_arguments(add_action(actions, anchors))
    _add_demo_arguments(add_action(actions, demo))


def _add_check_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=DATA_HELP)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: work_dirs/data_check/NAME")


def _add_convert_arguments(parser: ArgumentParser, needs_format: bool = True) -> None:
    parser.add_argument("path", help=DATA_HELP)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new or empty folder")
    parser.add_argument("--to", choices=_FORMATS, type=str.lower, required=needs_format, help="the format to write")
    parser.add_argument("--link", action="store_true", help="link to the photos instead of copying them")


def _add_split_arguments(parser: ArgumentParser) -> None:
    _add_convert_arguments(parser, needs_format=False)
    parser.add_argument("--seed", type=_count, default=0, metavar="N")
    parser.add_argument("--val", type=float, default=0.2, metavar="X", help="the share for validation (0.2)")
    parser.add_argument("--test", type=float, default=0.0, metavar="X", help="the share for a test split (0)")
    parser.add_argument("--allow-similar", action="store_true", help="tell copies by name and bytes, not by looks")


def _add_browse_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=DATA_HELP)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: work_dirs/data_browse/NAME")
    parser.add_argument("--img-size", type=int, default=640, metavar="N", help="the training size (640)")
    parser.add_argument("--count", type=_count, default=16, metavar="N", help="photos of each split (16)")
    parser.add_argument("--batches", type=_count, default=2, metavar="N", help="augmented batches (2)")
    parser.add_argument("--config", default="configs/yolov5s_supermarket.py", help="whose augmentation to show")
    parser.add_argument("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")


def _add_anchors_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help=DATA_HELP)
    parser.add_argument("--img-size", type=int, default=640, metavar="N", help="the training size (640)")
    parser.add_argument("--anchor-t", type=float, default=4.0, metavar="X", help="the matching factor (4)")


def _add_demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new or empty folder")
    parser.add_argument("--seed", type=_count, default=0, metavar="N")
    parser.add_argument("--train-photos", type=_count, default=400, metavar="N")
    parser.add_argument("--val-photos", type=_count, default=60, metavar="N")
    parser.add_argument("--products", type=_count, default=24, metavar="N", help="how many are stocked (24)")
    parser.add_argument("--launched", type=_count, default=0, metavar="N", help="the last N fill 30%% of the shelf")


def run(arguments: Namespace) -> None:
    """Run the chosen action, such as ``check``."""
    arguments.run(arguments)


def check(arguments: Namespace) -> None:
    """List every problem by file and line, with class counts, box sizes, leaks between splits and plots."""
    from supermarket.curation import check as checking
    from supermarket.curation.output import output_folder, report_folder
    from supermarket.curation.pictures import plot_statistics
    from supermarket.support.files import write_json

    dataset, report = checking.check(arguments.path)
    logger.info("%s", checking.format_report(report))
    out = output_folder(dataset, arguments.out, "check")
    with report_folder(out, "check", ["classes.png", "boxes.png", "report.json"], dataset) as scratch:
        write_json(scratch / "report.json", report)
        plot_statistics(dataset, scratch)
    logger.info("\nThe report and its plots are in %s.", out)
    if report["errors"]:
        raise UserError(
            f"{dataset.path} has {len(report['errors'])} errors, listed above. The first: {report['errors'][0]}"
        )


def convert(arguments: Namespace) -> None:
    """Write the dataset as COCO, YOLO or masks, and count what that format cannot hold."""
    from supermarket.curation import convert as converting
    from supermarket.formats.dataset import Dataset

    converting.convert(Dataset(arguments.path), arguments.to, arguments.out, arguments.link)


def split(arguments: Namespace) -> None:
    """Write the dataset with new splits: rare products reach every side, and copies stay together."""
    from supermarket.curation import convert as converting
    from supermarket.curation.split import split_dataset
    from supermarket.formats.dataset import Dataset

    def resplit(dataset: Dataset) -> converting.Splits:
        return split_dataset(dataset, arguments.val, arguments.test, arguments.seed, not arguments.allow_similar)

    dataset = Dataset(arguments.path)
    to = arguments.to or converting.roomiest_format(dataset)
    converting.convert(dataset, to, arguments.out, arguments.link, resplit)


def browse(arguments: Namespace) -> None:
    """Draw the labels on their photos, and augmented batches as training sees them."""
    from supermarket.curation.output import output_folder, report_folder
    from supermarket.curation.pictures import draw_labels
    from supermarket.formats.dataset import Dataset
    from supermarket.formats.paths import SPLITS

    dataset = Dataset(arguments.path)
    out = output_folder(dataset, arguments.out, "browse")
    batch_pictures = {f"batch_{number}.jpg" for number in range(arguments.batches)}
    batch_pictures.update(path.name for path in out.glob("batch_[0-9]*.jpg"))
    with report_folder(out, "browse", [*SPLITS, *sorted(batch_pictures)], dataset) as scratch:
        photos = draw_labels(dataset, arguments.count, scratch)
        batches = 0
        if arguments.batches and "train" in dataset.split_names and dataset.split("train").box_count:
            from supermarket.engine.browsing import draw_batches
            from supermarket.engine.config.files import load_config, merge_options, parse_options

            config = load_config(arguments.config)
            settings = {"data": str(dataset.path), "img_size": arguments.img_size, "device": "cpu"}
            merge_options(config, {**settings, **parse_options(arguments.cfg_options)})
            batches = draw_batches(config, arguments.batches, scratch)
    logger.info("Drew %d labelled photos and %d augmented batches in %s.", photos, batches, out)


def anchors(arguments: Namespace) -> None:
    """Cluster anchors on the training boxes, and report the best possible recall with them and with the defaults."""
    from supermarket.datasets.detection import scaled_box_sizes
    from supermarket.formats.dataset import read_split
    from supermarket.models.heads.anchors import COCO_ANCHORS, best_possible_recall, cluster_anchors
    from supermarket.models.heads.assigner import AnchorAssigner
    from supermarket.runtime.predictors.base import check_img_size

    anchor_t = AnchorAssigner(arguments.anchor_t).anchor_t
    records = read_split(arguments.path, "train").records
    sizes = scaled_box_sizes(records, check_img_size(arguments.img_size))
    clustered = cluster_anchors(sizes, levels=3, per_level=3)
    logger.info(
        "Best possible recall of %d training boxes at %d px with anchor_t %g:", len(sizes), arguments.img_size, anchor_t
    )
    for name, candidates in (("default", COCO_ANCHORS), ("clustered", clustered)):
        logger.info("  %.4f with the %s anchors", best_possible_recall(sizes, candidates, anchor_t), name)
    listed = clustered.astype(float).round(1).tolist()
    logger.info(
        "For a config:\n  model = dict(bbox_head=dict(anchors=%s, assigner=dict(anchor_t=%g)))", listed, anchor_t
    )


def demo(arguments: Namespace) -> None:
    """Draw the demo store, as a YOLO dataset with masks."""
    from supermarket.curation.output import new_dataset_folder
    from supermarket.datasets.demo import write_demo_store
    from supermarket.formats.paths import absolute

    with new_dataset_folder(absolute(arguments.out)) as scratch:
        settings = ("train_photos", "val_photos", "seed", "products", "launched")
        write_demo_store(scratch, **{name: getattr(arguments, name) for name in settings})
    logger.info(
        "Drew the demo store. Next:\n  supermarket train configs/yolov5s_supermarket.py --data %s", arguments.out
    )
