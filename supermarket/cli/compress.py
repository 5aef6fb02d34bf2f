"""Prune, quantize and distil a model, export it, and report what each stage bought."""

from argparse import ArgumentParser, Namespace

from supermarket.cli.common import CHECKPOINT_HELP, DATA_HELP, add_shared_arguments, config_options

_CONFIG_KEYS = ("data", "teacher", "epochs", "img_size", "batch_size", "seed", "device")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket compress`` to its parser."""
    parser.add_argument("config", help="such as configs/compress/yolov5_prune_qat_distill.py")
    parser.add_argument("checkpoint", help=CHECKPOINT_HELP)
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/CONFIG_NAME")
    parser.add_argument("--data", metavar="PATH", help=f"{DATA_HELP}; default: the training data")
    parser.add_argument("--teacher", metavar="CHECKPOINT", help="to distil from; default: the uncompressed model")
    parser.add_argument("--epochs", type=int, metavar="N", help="of all stages together")
    parser.add_argument("--batch-size", type=int, metavar="N", help="photos a step, over all processes")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--resume", action="store_true", help="not needed: the same command always carries on")
    add_shared_arguments(parser)


def run(arguments: Namespace) -> None:
    """Run the config's chain of stages on the checkpoint, or carry on an interrupted one."""
    from supermarket.chain import compress

    compress(arguments.config, arguments.checkpoint, arguments.work_dir, config_options(arguments, _CONFIG_KEYS))
