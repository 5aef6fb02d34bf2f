"""Measure a model's latency, throughput, memory and size."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from supermarket.cli.common import MODEL_HELP, add_inference_arguments, open_model
from supermarket.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket benchmark`` to its parser."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("sources", nargs="*", metavar="source", help="photos; default: a blank 1920x1080 frame")
    parser.add_argument("--runs", type=int, default=100, metavar="N", help="timed runs of each kind (100)")
    parser.add_argument("--out", type=Path, metavar="FILE.json", help="also write the figures here")
    add_inference_arguments(parser)


def run(arguments: Namespace) -> None:
    """Time the model on the photos, print the figures, and write them to ``--out`` if it is given."""
    from supermarket.formats.paths import absolute
    from supermarket.output import claim
    from supermarket.runtime.sources.finding import find_sources, is_video
    from supermarket.support.files import write_json

    sources = find_sources(arguments.sources)
    model = absolute(arguments.model)
    photos = [source for source in sources if isinstance(source, Path) and not is_video(source)]
    if arguments.runs < 1 or (sources and not photos):
        raise UserError("benchmark needs --runs of 1 or more, and photos as its sources.")
    if not arguments.out:
        _measure(arguments, model, photos)
        return
    out = absolute(arguments.out)
    if out.is_dir():
        raise UserError(f"{out} is a folder, and --out names a file, such as {out / 'benchmark.json'}.")
    with (
        claim(out.parent, "benchmark", [out.name], inputs=[model], photos=photos, shared=True) as output,
        output.staged() as scratch,
    ):
        write_json(scratch / out.name, _measure(arguments, model, photos))


def _measure(arguments: Namespace, model: Path, photos: list[Path]) -> dict[str, Any]:
    """Time the model, show the figures and return them."""
    import numpy as np

    from supermarket.runtime.bundles.bundle import Bundle, is_bundle
    from supermarket.runtime.predictors.timing import time_predictor

    if not photos:
        logger.info("No photos given: timing a blank frame, which takes no decoding and has no boxes to suppress.")
    predictor, _ = open_model(arguments)
    blank_frame = np.zeros((1080, 1920, 3), np.uint8)
    figures = time_predictor(predictor, list(photos) or [blank_frame], arguments.runs)
    size_bytes = Bundle.read(model).size_bytes if is_bundle(model) else model.stat().st_size
    figures["size_mb"] = size_bytes / 1e6
    width, height = figures["input_wh"]
    rows = {
        "Runs on": figures["runs_on"],
        "Network": f"{figures['network_ms']:.1f} ms at {width}x{height}",
        "Latency": ", ".join(f"{rank} {value:.1f} ms" for rank, value in figures["latency_ms"].items()),
        "Throughput": f"{figures['photos_per_second']:.1f} photos a second",
        "Peak memory": f"{figures['peak_memory_mb']:.0f} MB" if figures["peak_memory_mb"] else "not known",
        "Size": f"{figures['size_mb']:.1f} MB",
    }
    logger.info("%s", "\n".join(f"{name:<13}{value}" for name, value in rows.items()))
    return figures
