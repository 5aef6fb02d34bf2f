"""Search hyperparameters by evolution, and write the winner as a config. The same command carries on."""

from argparse import ArgumentParser, Namespace

from supermarket.cli.train import add_run_arguments, options_of


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket tune`` to its parser."""
    add_run_arguments(parser, "work_dirs/tune_CONFIG_NAME")
    parser.add_argument("--trials", type=int, default=30, metavar="N", help="trainings in all (30)")
    parser.add_argument("--resume", action="store_true", help="not needed: the same command always carries on")


def run(arguments: Namespace) -> None:
    """Train trials until the work dir holds ``--trials`` of them."""
    from supermarket.engine.tuning import tune

    tune(arguments.config, options_of(arguments), arguments.trials)
