"""Tuning a whole process, which only the command line may do. A library leaves its host's process alone."""

import atexit
import gc
import logging
import warnings

from supermarket.support.messages import show_messages

# What mmdet, mmseg and mmengine warn of in their own code, which a command's user can do nothing about.
_UPSTREAM_WARNINGS = (
    r"`torch\.cuda\.amp\.autocast",
    r"torch\.meshgrid: in an upcoming release",
    "pkg_resources is deprecated",
    "``build_loss`` would be deprecated",
    "For binary segmentation, we suggest",
    "Default ``avg_non_ignore`` is False",
    "When align_corners=",
)

_is_command = False


def start_command() -> None:
    """Take this process over for a command: print messages, and collect garbage seldom."""
    global _is_command
    _is_command = True
    show_messages()
    logging.raiseExceptions = False  # On a full disk, each line of a log would print a traceback.
    for start in _UPSTREAM_WARNINGS:
        warnings.filterwarnings("ignore", message=start)
    # PyTorch brings a million objects, which the collector would visit again and again, and once more at the exit.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)


def is_command() -> bool:
    """Whether this process belongs to the ``supermarket`` command, and not to a program that uses the library."""
    return _is_command
