"""Train a model on your photos or, with no data given, on a drawn demo store."""

from argparse import ArgumentParser, Namespace
from typing import Any

from supermarket.cli.common import CHECKPOINT_HELP, DATA_HELP, add_shared_arguments, config_options

_CONFIG_KEYS = ("data", "weights", "replay", "epochs", "img_size", "batch_size", "seed", "device", "work_dir")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket train`` to its parser."""
    add_run_arguments(parser, "work_dirs/CONFIG_NAME")
    parser.add_argument("--resume", action="store_true", help="carry on the run in the work dir")


def add_run_arguments(parser: ArgumentParser, work_dir: str) -> None:
    """Add the arguments that ``train`` and ``tune`` share. ``work_dir`` is the default that the help shows."""
    parser.add_argument("config", help="such as configs/yolov5s_supermarket.py")
    parser.add_argument("--data", metavar="PATH", help=DATA_HELP)
    parser.add_argument("--weights", metavar="FILE", help=f"start from {CHECKPOINT_HELP}")
    parser.add_argument("--replay", metavar="PATH", help="the old data, for configs/yolov5_incremental.py")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--batch-size", type=int, metavar="N", help="photos a step, over all processes")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--work-dir", metavar="DIR", help=f"default: {work_dir}")
    add_shared_arguments(parser)


def options_of(arguments: Namespace) -> dict[str, Any]:
    """The config keys and values that the arguments of ``add_run_arguments`` set."""
    return config_options(arguments, _CONFIG_KEYS)


def run(arguments: Namespace) -> None:
    """Train, or with ``--resume`` carry on, the run that the arguments describe."""
    from supermarket.engine.training import train

    options = options_of(arguments)
    if arguments.resume:
        options["resume"] = True
    train(arguments.config, options)
