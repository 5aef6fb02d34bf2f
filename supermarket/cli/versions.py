"""Keep models as numbered versions in MLflow: promote one that is no worse, roll back, trace one to its run."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from supermarket.cli.common import DATA_HELP, MODEL_HELP, add_action
from supermarket.errors import UserError
from supermarket.loading import load

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of ``supermarket versions`` to its parser."""
    actions = parser.add_subparsers(dest="action", required=True)

    adding = _add_action_on_name(actions, add)
    adding.add_argument("model", help=MODEL_HELP)

    promoting = _add_action_on_name(actions, promote)
    promoting.add_argument("model", help="a version's number, or a checkpoint or bundle to add first")
    promoting.add_argument("--data", metavar="PATH", help=f"{DATA_HELP}; default: the candidate's own")
    promoting.add_argument("--split", default="val", help="train, val (default), test or all")
    promoting.add_argument("--retired", nargs="+", default=[], metavar="CLASS", help="that it may lack")
    _add_destination(promoting, required=False)

    rolling_back = _add_action_on_name(actions, rollback)
    _add_destination(rolling_back, required=False)

    fetching = _add_action_on_name(actions, fetch)
    fetching.add_argument("number", type=int, nargs="?", help="default: the current version")
    _add_destination(fetching, required=True)

    _add_action_on_name(actions, show)
    add_action(actions, trace).add_argument("model", help=MODEL_HELP)
    add_action(actions, log).add_argument("work_dir")


def _add_action_on_name(actions: Any, action: Callable[[Namespace], None]) -> ArgumentParser:
    parser = add_action(actions, action)
    parser.add_argument("name", help="of the model, such as shelf")
    return parser


def _add_destination(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--to", type=_absolute, metavar="PATH", required=required, help="where the model is put")


def _absolute(path: str) -> Path:
    from supermarket.formats.paths import absolute

    return absolute(path)


def run(arguments: Namespace) -> None:
    """Run the chosen action, such as ``promote``."""
    arguments.run(arguments)


@contextmanager
def _versions(arguments: Namespace) -> Iterator[Any]:
    from supermarket.tracking.store import opened_store
    from supermarket.tracking.versions import Versions

    with opened_store() as store:
        yield Versions(store, arguments.name)


def add(arguments: Namespace) -> None:
    """Store a checkpoint or a bundle as the next version."""
    with _versions(arguments) as versions:
        versions.add(_absolute(arguments.model))


def promote(arguments: Namespace) -> None:
    """Make a version current, if it scores no lower than the current one on the same data."""
    with _versions(arguments) as versions:
        is_number = arguments.model.isdecimal()
        number = int(arguments.model) if is_number else versions.add(_absolute(arguments.model))
        versions.promote(number, arguments.data, arguments.split, arguments.retired, arguments.to)


def rollback(arguments: Namespace) -> None:
    """Make the version current that was so before."""
    with _versions(arguments) as versions:
        versions.roll_back(arguments.to)


def fetch(arguments: Namespace) -> None:
    """Copy a version out of the store."""
    with _versions(arguments) as versions:
        versions.fetch(arguments.number, arguments.to)


def show(arguments: Namespace) -> None:
    """List the versions, with their runs and latest scores."""
    with _versions(arguments) as versions:
        found = versions.all()
        current = versions.current()
    for number, version in found.items():
        parts = [
            version.tags["kind"],
            f"run {version.tags.get('run', 'unknown')}",
            version.tags.get("score", "not scored"),
        ]
        logger.info("%s %d: %s", "*" if number == current else " ", number, ", ".join(parts))


def trace(arguments: Namespace) -> None:
    """Name the run, git commit and data version that a checkpoint or bundle came from."""
    from supermarket.tracking.store import opened_store, store_name

    model = load(arguments.model)
    if not model.origin:
        raise UserError(f"{arguments.model} does not say which run made it. Models from release 0.4.0 on do.")
    for name, value in {**model.origin, "data": model.trained_on.path}.items():
        logger.info("%s: %s", name, value or "unknown")
    with opened_store() as store:
        found = store.run_tagged(model.origin["run"])
    if found:
        logger.info("MLflow run: %s (%s)", found.info.run_id, found.info.run_name)
    else:
        logger.info("MLflow run: not in %s", store_name())


def log(arguments: Namespace) -> None:
    """Send a work dir to MLflow, such as after an outage."""
    from supermarket.tracking.sending import copy_run
    from supermarket.tracking.store import opened_store

    with opened_store() as store:
        logger.info("MLflow run: %s", copy_run(store, _absolute(arguments.work_dir)))
