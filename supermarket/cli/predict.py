"""Find the products, or mark the pixels, in a photo, a folder or a glob."""

import logging
from argparse import ArgumentParser, Namespace

from supermarket.cli.common import MODEL_HELP, add_shared_arguments, add_view_arguments
from supermarket.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("sources", nargs="+", metavar="source", help="a photo, a folder or a glob")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets predictions.jsonl, pictures/ and masks/")
    parser.add_argument("--conf", type=float, metavar="X", help="least score; default: the model's best-F1 value")
    parser.add_argument("--iou", type=float, metavar="X", help="overlap above which the weaker box goes (0.5)")
    parser.add_argument("--max-boxes", type=int, metavar="N", help="most boxes in a photo (5000)")
    parser.add_argument("--no-images", action="store_true", help="draw no pictures")
    add_view_arguments(parser)
    add_shared_arguments(parser)


def run(arguments: Namespace) -> None:
    from supermarket import load
    from supermarket.formats.paths import absolute
    from supermarket.runtime import DetectionPredictor
    from supermarket.runtime.batch_prediction import MASK_FOLDER, PICTURE_FOLDER, PREDICTIONS_FILE, predict_photos
    from supermarket.runtime.sources import find_photos

    out = absolute(arguments.out)
    results = (out / PICTURE_FOLDER, out / MASK_FOLDER)
    photos = list(dict.fromkeys(photo for source in arguments.sources for photo in find_photos(source, results)))

    from supermarket.engine.config_files import inference_settings
    from supermarket.engine.hardware import keep_freed_memory

    keep_freed_memory()
    settings = inference_settings(None, arguments.cfg_options, vars(arguments))
    flags = {name: getattr(arguments, name) for name in ("tta", "tile", "conf", "iou", "max_boxes")}
    predictor = load(arguments.model, device=settings["device"], img_size=settings["img_size"], **flags)
    outcome = predict_photos(predictor, photos, out, pictures=not arguments.no_images)
    if isinstance(predictor, DetectionPredictor):
        done = f"Found {outcome.boxes} boxes in {outcome.photos} photos at confidence {predictor.protocol.conf:.3f}"
    else:
        done = f"Wrote {outcome.photos} masks into {out / MASK_FOLDER}"
    pictures = "" if arguments.no_images else f" and {out / PICTURE_FOLDER}"
    logger.info("%s. Results are in %s%s.", done, out / PREDICTIONS_FILE, pictures)
    if outcome.unreadable:
        raise UserError(f"{len(outcome.unreadable)} of {len(photos)} photos could not be read, as named above.")
