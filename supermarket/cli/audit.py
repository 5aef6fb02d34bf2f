"""Report a shelf's rows, facings and gaps, and how it differs from its planogram."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from supermarket import load
from supermarket.cli.common import MODEL_HELP, add_inference_arguments, open_model
from supermarket.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="detector", help=MODEL_HELP)
    parser.add_argument("sources", nargs="+", metavar="source", help="a photo, folder, glob or .txt list")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets report.html, audit.json and audit.csv")
    parser.add_argument("--segmentor", metavar="MODEL", help="confirms gaps, and finds hands")
    parser.add_argument("--planogram", metavar="FILE.csv", help="with the columns product, row and facings")
    parser.add_argument("--conf", type=float, metavar="X", help="least score; default: the model's best-F1 value")
    add_inference_arguments(parser)


def run(arguments: Namespace) -> None:
    from supermarket.formats.paths import absolute
    from supermarket.runtime import DetectionPredictor
    from supermarket.runtime.sources.finding import find_sources, is_video
    from supermarket.shelf.auditing import PAGE, audit

    out, sources = absolute(arguments.out), find_sources(arguments.sources)
    photos = [source for source in sources if isinstance(source, Path) and not is_video(source)]
    if len(photos) < len(sources):
        raise UserError("An audit takes photos, and no videos, cameras or streams.")
    detector, _ = open_model(arguments, conf=arguments.conf)
    # A tile's size suits one model, but 0 turns tiles off for both.
    device, tile = arguments.device or "auto", 0 if arguments.tile == 0 else None
    segmentor = load(arguments.segmentor, device=device, tile=tile) if arguments.segmentor else None
    if not isinstance(detector, DetectionPredictor):
        raise UserError(f"{arguments.model} is a segmentor. Give a detector first, and this one as --segmentor.")
    if isinstance(segmentor, DetectionPredictor):
        raise UserError(f"--segmentor needs a segmentor, and {arguments.segmentor} is a detector.")
    result = audit(detector, photos, out, segmentor, absolute(arguments.planogram) if arguments.planogram else None)
    logger.info("Audited %d photos. Open %s.", len(result["photos"]), out / PAGE)
    failures = [
        f"{len(result[key])} of {len(photos)} photos could not be {verb}"
        for key, verb in (("unreadable", "read"), ("not_judged", "judged"))
        if result[key]
    ]
    if failures:
        raise UserError(f"{' and '.join(failures)}, as named above.")
