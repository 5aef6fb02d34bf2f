"""Find the products, or mark the pixels, in photos, videos, cameras and streams."""

import logging
import os
import signal
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from supermarket.cli.common import MODEL_HELP, add_inference_arguments, open_model
from supermarket.errors import UserError

if TYPE_CHECKING:
    from supermarket.runtime import Predictor

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket predict`` to ``parser``."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument(
        "sources", nargs="+", metavar="source", help="a photo, video, folder, glob, .txt list, camera number or URL"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="gets predictions.jsonl, pictures/ and masks/")
    add_box_arguments(parser)
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="keep only these products")
    parser.add_argument("--no-images", action="store_true", help="draw no pictures or videos")
    parser.add_argument("--save-txt", action="store_true", help="write YOLO label files into labels/")
    parser.add_argument("--save-crops", action="store_true", help="cut each box out into crops/CLASS/")
    parser.add_argument("--max-frames", type=int, metavar="N", help="stop after this many photos or frames")
    add_inference_arguments(parser)


def add_box_arguments(parser: ArgumentParser) -> None:
    """Add the options that decide which of a detector's boxes are kept."""
    parser.add_argument("--conf", type=float, metavar="X", help="least score; default: the model's own")
    parser.add_argument("--iou", type=float, metavar="X", help="overlap above which the weaker box goes (0.5)")
    parser.add_argument("--class-aware", action="store_true", default=None, help="boxes compete only within a class")
    parser.add_argument("--max-boxes", type=int, metavar="N", help="most boxes in a photo (5000)")


def box_settings(arguments: Namespace) -> dict[str, Any]:
    """The values of ``add_box_arguments``' options, by the names that ``supermarket.load`` takes."""
    return {name: getattr(arguments, name) for name in ("conf", "iou", "max_boxes", "class_aware")}


def _folders_to_write(predictor: "Predictor[Any]", arguments: Namespace) -> list[str]:
    from supermarket.runtime.predictors.result import CROPS, LABELS, PICTURES

    folders = [] if arguments.no_images else [PICTURES]
    folders += predictor.result_folders
    requests = [("--save-txt", LABELS, arguments.save_txt), ("--save-crops", CROPS, arguments.save_crops)]
    for option, folder, is_wanted in requests:
        if not is_wanted:
            continue
        if folder not in predictor.optional_folders:
            raise UserError(f"{option} is for a detector's boxes, and this model gives none.")
        folders.append(folder)
    return folders


def run(arguments: Namespace) -> None:
    """Predict the sources into ``--out``. Raises ``UserError`` at the end if some could not be read."""
    from supermarket.formats.paths import absolute
    from supermarket.formats.results import results_in
    from supermarket.runtime.outputs.batch_prediction import predict_sources
    from supermarket.runtime.outputs.writer import PREDICTIONS_FILE
    from supermarket.runtime.predictors.result import FOLDERS
    from supermarket.runtime.sources.finding import find_sources

    out = absolute(arguments.out)
    if arguments.max_frames is not None and arguments.max_frames < 1:
        raise UserError(f"--max-frames must be at least 1, not {arguments.max_frames}.")
    earlier = results_in(out, os.listdir(out)) if out.is_dir() else set()
    sources = find_sources(arguments.sources, [out / name for name in earlier], with_videos=True)
    predictor, _ = open_model(arguments, classes=arguments.classes, **box_settings(arguments))
    kinds = _folders_to_write(predictor, arguments)
    # A service manager's stop must finish the videos, as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcome = predict_sources(predictor, sources, out, kinds, arguments.max_frames)
    finally:
        signal.signal(signal.SIGTERM, handler)
    if outcome.frames:
        summary = predictor.summary(outcome.frames, outcome.objects)
        logger.info("%s. Results are in %s: %s.", summary, out, ", ".join([PREDICTIONS_FILE, *kinds]))
        older = [kind for kind in FOLDERS if kind in earlier and kind not in kinds and (out / kind).exists()]
        if older:
            logger.info("Not from this run, and left as they were: %s.", ", ".join(older))
    if outcome.unreadable:
        raise UserError(f"{len(outcome.unreadable)} of {len(sources)} sources could not be read, as named above.")
