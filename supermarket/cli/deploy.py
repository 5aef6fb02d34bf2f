"""Export a model to a back end, as a bundle that is proven to match it."""

from argparse import ArgumentParser, Namespace

from supermarket.cli.common import CHECKPOINT_HELP, DATA_HELP, add_shared_arguments, config_options, given


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket deploy`` to its parser."""
    parser.add_argument("deploy_config", help="such as configs/deploy/ncnn.py")
    parser.add_argument("config", nargs="?", help="a training config whose custom_imports, data and img_size apply")
    parser.add_argument("checkpoint", help=CHECKPOINT_HELP)
    parser.add_argument("--work-dir", required=True, metavar="DIR", help="becomes the bundle")
    parser.add_argument("--data", metavar="PATH", help=f"photos to check on: {DATA_HELP}; default: the training data")
    add_shared_arguments(parser)


def run(arguments: Namespace) -> None:
    """Export the checkpoint. Flags beat ``--cfg-options``, which beat the training config."""
    from supermarket.deploy import deploy
    from supermarket.engine.config.files import load_config

    options = {}
    if arguments.config:
        options = given(load_config(arguments.config), ("data", "img_size"))
    options |= config_options(arguments, ("data", "img_size", "device"))
    deploy(arguments.deploy_config, arguments.checkpoint, arguments.work_dir, options)
