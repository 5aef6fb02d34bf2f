"""Find the products in a photo, a folder or a glob."""

import logging
from argparse import ArgumentParser, Namespace

from supermarket.cli.common import MODEL_HELP, add_shared_arguments
from supermarket.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("sources", nargs="+", metavar="source", help="a photo, a folder or a glob")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets predictions.jsonl and pictures/")
    parser.add_argument("--conf", type=float, metavar="X", help="least score; default: the model's best-F1 value")
    parser.add_argument("--iou", type=float, metavar="X", help="overlap above which the weaker box goes (0.5)")
    parser.add_argument("--max-boxes", type=int, metavar="N", help="most boxes in a photo (5000)")
    parser.add_argument("--no-images", action="store_true", help="draw no pictures")
    add_shared_arguments(parser)


def run(arguments: Namespace) -> None:
    from supermarket.formats.paths import absolute
    from supermarket.runtime.batch_prediction import PICTURE_FOLDER, PREDICTIONS_FILE, predict_photos
    from supermarket.runtime.sources import find_photos

    out = absolute(arguments.out)
    photos = list(
        dict.fromkeys(photo for source in arguments.sources for photo in find_photos(source, out / PICTURE_FOLDER))
    )

    from supermarket.engine.config_files import inference_settings
    from supermarket.engine.hardware import keep_freed_memory
    from supermarket.engine.inference import load_predictor

    keep_freed_memory()
    settings = inference_settings(None, arguments.cfg_options, vars(arguments))
    predictor = load_predictor(
        arguments.model, settings["device"], settings["img_size"], arguments.conf, arguments.iou, arguments.max_boxes
    )
    outcome = predict_photos(predictor, photos, out, pictures=not arguments.no_images)
    logger.info(
        "Found %d boxes in %d photos at confidence %.3f. Results are in %s%s.",
        *(outcome.boxes, outcome.photos, predictor.protocol.conf, out / PREDICTIONS_FILE),
        "" if arguments.no_images else f" and {out / PICTURE_FOLDER}",
    )
    if outcome.unreadable:
        raise UserError(f"{len(outcome.unreadable)} of {len(photos)} photos could not be read, as named above.")
