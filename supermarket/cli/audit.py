"""Report a shelf's rows, facings and gaps, and how it differs from its planogram."""

import logging
from argparse import ArgumentParser, Namespace
from typing import Any

from supermarket.cli.common import MODEL_HELP, add_inference_arguments, open_model
from supermarket.errors import UserError
from supermarket.loading import load

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket audit`` to ``parser``."""
    parser.add_argument("model", metavar="detector", help=MODEL_HELP)
    parser.add_argument("sources", nargs="+", metavar="source", help="a photo, folder, glob or .txt list")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets report.html, audit.json and audit.csv")
    parser.add_argument("--segmentor", metavar="MODEL", help="confirms gaps, and finds hands")
    parser.add_argument("--planogram", metavar="FILE.csv", help="with the columns product, row and facings")
    parser.add_argument("--conf", type=float, metavar="X", help="least score; default: the model's best-F1 value")
    add_inference_arguments(parser)


def run(arguments: Namespace) -> None:
    """Audit the photos into ``--out``. Raises ``UserError`` at the end if some could not be read or judged."""
    from supermarket.formats.paths import absolute
    from supermarket.runtime.predictors.photos import find_photos
    from supermarket.shelf.auditing import PAGE, audit

    out = absolute(arguments.out)
    photos = find_photos(arguments.sources)
    planogram = absolute(arguments.planogram) if arguments.planogram else None
    detector, _ = open_model(arguments, conf=arguments.conf)
    segmentor: Any = None
    if arguments.segmentor:
        # A tile's size suits one model, but 0 turns tiles off for both.
        tile = 0 if arguments.tile == 0 else None
        segmentor = load(arguments.segmentor, device=arguments.device or "auto", tile=tile)
    result = audit(detector, photos, out, segmentor, planogram)
    logger.info("Audited %d photos. Open %s.", len(result.photos), out / PAGE)
    failures = []
    if result.unreadable:
        failures.append(f"{len(result.unreadable)} of {len(photos)} photos could not be read")
    if result.not_judged:
        failures.append(f"{len(result.not_judged)} of {len(photos)} photos could not be judged")
    if failures:
        raise UserError(f"{' and '.join(failures)}, as named above.")
