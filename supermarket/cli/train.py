"""Train a model on your photos or, with no data given, on a drawn demo store."""

from argparse import ArgumentParser, Namespace
from typing import Any

from supermarket.cli.common import CHECKPOINT_HELP, DATA_HELP, add_shared_arguments

_CONFIG_KEYS = ("data", "weights", "replay", "epochs", "img_size", "batch_size", "seed", "device", "work_dir")


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser, "work_dirs/CONFIG_NAME")
    parser.add_argument("--resume", action="store_true", help="carry on the run in the work dir")


def add_run_arguments(parser: ArgumentParser, work_dir: str) -> None:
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
    from supermarket.engine.config.files import parse_options

    flags = {key: getattr(arguments, key) for key in _CONFIG_KEYS if getattr(arguments, key) is not None}
    return parse_options(arguments.cfg_options) | flags


def run(arguments: Namespace) -> None:
    from supermarket.engine.training import train

    train(arguments.config, options_of(arguments) | ({"resume": True} if arguments.resume else {}))
