"""Score a model on a labelled split."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from supermarket.cli.common import DATA_HELP, MODEL_HELP, add_inference_arguments, open_model
from supermarket.cli.predict import add_box_arguments, box_settings

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket test`` to its parser."""
    parser.add_argument("config", nargs="?", help="a config whose custom_imports, data, img_size and device apply")
    parser.add_argument("model", type=Path, help=MODEL_HELP)
    parser.add_argument("--data", metavar="PATH", help=f"{DATA_HELP}; default: what the model was trained on")
    parser.add_argument("--split", default="val", help="train, val (default), test or all")
    parser.add_argument("--out", type=Path, metavar="METRICS.json", help="default: work_dirs/test/MODEL_SPLIT.json")
    add_box_arguments(parser)
    add_inference_arguments(parser)


def run(arguments: Namespace) -> None:
    """Score the model, and write its metrics as JSON with a folder of plots beside them."""
    from supermarket.evaluation.scoring import score
    from supermarket.formats.paths import absolute
    from supermarket.output import claim

    predictor, data = open_model(arguments, **box_settings(arguments))
    out = absolute(arguments.out or Path("work_dirs", "test", f"{arguments.model.stem}_{arguments.split}.json"))
    if out.is_dir():
        out /= "metrics.json"
    plots = out.with_name(f"{out.stem}_plots")
    inputs = [absolute(path) for path in (arguments.model, data or predictor.trained_on.path) if path]
    with (
        claim(out.parent, "test", [out.name, plots.name], inputs=inputs, shared=True) as output,
        output.staged() as scratch,
    ):
        score(predictor, scratch / out.name, scratch / plots.name, data, arguments.split)
    logger.info("Wrote %s and %s.", out, plots)
