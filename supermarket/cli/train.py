"""Train a model on your photos or, with no data given, on a drawn demo store."""

from argparse import ArgumentParser, Namespace

from supermarket.cli.common import CHECKPOINT_HELP, DATA_HELP, add_shared_arguments

_CONFIG_KEYS = ("data", "weights", "epochs", "img_size", "batch_size", "seed", "device", "work_dir", "resume")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="such as configs/yolov5s_supermarket.py")
    parser.add_argument("--data", metavar="PATH", help=DATA_HELP)
    parser.add_argument("--weights", metavar="FILE", help=f"start from {CHECKPOINT_HELP}")
    parser.add_argument("--epochs", type=int, metavar="N")
    parser.add_argument("--batch-size", type=int, metavar="N", help="photos a step, over all processes")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/CONFIG_NAME")
    parser.add_argument("--resume", action="store_true", default=None, help="carry on the run in the work dir")
    add_shared_arguments(parser)


def run(arguments: Namespace) -> None:
    from supermarket.engine.config_files import parse_options
    from supermarket.engine.training import train

    flags = {key: getattr(arguments, key) for key in _CONFIG_KEYS if getattr(arguments, key) is not None}
    train(arguments.config, {**parse_options(arguments.cfg_options), **flags})
