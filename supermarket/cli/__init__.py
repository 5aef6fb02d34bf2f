"""The ``supermarket`` command. Each subcommand imports its work only when it runs, so that help is instant."""

import argparse
import sys
from collections.abc import Sequence

from supermarket.cli import audit, benchmark, compress, data, deploy, monitor, predict, test, train, tune, versions
from supermarket.errors import UserError
from supermarket.version import __version__

_COMMANDS = {
    "train": train,
    "test": test,
    "predict": predict,
    "compress": compress,
    "deploy": deploy,
    "audit": audit,
    "monitor": monitor,
    "versions": versions,
    "tune": tune,
    "benchmark": benchmark,
    "data": data,
}
_HOW_TO_CARRY_ON = {
    "train": " Carry on with --resume.",
    "compress": " The same command carries on.",
    "tune": " The same command carries on.",
}
_HEADLESS_OPENCV = "pip install --force-reinstall --no-deps opencv-python-headless"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv``, by default the program's arguments, and return its exit code.

    The code is 0 for success, 1 after an error that was printed, and 130 after Ctrl-C. The whole process is tuned for
    the command, and stays so.
    """
    parser = argparse.ArgumentParser(
        prog="supermarket", description="From labelled shelf photos to small, fast models."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    arguments = parser.parse_args(argv)
    try:
        _tune_process(arguments.command)
        _COMMANDS[arguments.command].run(arguments)
    except UserError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ModuleNotFoundError as error:
        return _fail(
            f"{error}. This needs the full install; a store device's runs bundles: predict, audit, monitor, benchmark."
        )
    except ImportError as error:
        if not any(library in str(error) for library in ("libGL", "libxcb", "libgthread", "libglib")):
            raise
        return _fail(
            f"mmengine brought OpenCV's desktop build, which cannot load here ({error}). Run: {_HEADLESS_OPENCV}"
        )
    except KeyboardInterrupt:
        print("Interrupted." + _HOW_TO_CARRY_ON.get(arguments.command, ""), file=sys.stderr)
        return 130
    return 0


def _tune_process(command: str) -> None:
    """Make the process-wide settings that a command runs best with, and that the library leaves alone."""
    from supermarket.formats.images.pillow_files import raise_pillow_limit
    from supermarket.support.memory import keep_freed_memory
    from supermarket.support.process import start_command

    start_command()
    raise_pillow_limit()
    if command != "data":  # Every other command may run a network.
        keep_freed_memory()


def _fail(message: str) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return 1
