"""Where the package's messages go."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from tqdm import tqdm

from supermarket.support.host import SharedChange

_logger = logging.getLogger("supermarket")


class _Console(logging.Handler):
    """Prints warnings and errors to stderr, and other messages to stdout."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        # tqdm moves its bar out of the line's way. A name that the terminal cannot show comes out escaped.
        encoding = stream.encoding or "utf-8"
        line = self.format(record).encode(encoding, "backslashreplace").decode(encoding)
        tqdm.write(line, file=stream)
        stream.flush()


def show_messages() -> None:
    """Print the package's messages as plain lines from now on. The library uses ``showing_messages`` instead."""
    if not any(isinstance(handler, _Console) for handler in _logger.handlers):
        _logger.addHandler(_Console())
        _logger.setLevel(_level_of_this_process())


@contextmanager
def showing_messages() -> Iterator[None]:
    """Show the progress of long work within the block, and leave logging as it was. It also serves as a decorator.

    Messages are printed unless the host program's logging already prints them. A level that the host has set on the
    logger ``supermarket`` holds.
    """
    with _SHOWING:
        yield


@contextmanager
def _console_added() -> Iterator[None]:
    with ExitStack() as undo:
        if _logger.level == logging.NOTSET:
            undo.callback(_logger.setLevel, logging.NOTSET)
            _logger.setLevel(_level_of_this_process())
        handlers = list(_logger.handlers)
        if _logger.propagate:
            handlers += logging.root.handlers
        if not any(map(_prints_progress, handlers)):
            console = _Console()
            undo.callback(_logger.removeHandler, console)
            _logger.addHandler(console)
        yield


_SHOWING = SharedChange(_console_added)


def _prints_progress(handler: logging.Handler) -> bool:
    if isinstance(handler, logging.StreamHandler):
        return handler.level <= logging.INFO and handler.stream in (sys.stdout, sys.stderr)
    return isinstance(handler, _Console)


def _level_of_this_process() -> int:
    """Under torchrun only the first process speaks, unless something is wrong."""
    return logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING


def start_log() -> None:
    """Hold messages back until ``write_log_to`` names their file."""
    end_log()
    # Without a target, a MemoryHandler keeps what it is given.
    _logger.addHandler(MemoryHandler(capacity=1))


def write_log_to(path: Path) -> None:
    """Append the messages that ``start_log`` has held back, and all until ``end_log``, to the file at ``path``."""
    if not _logs():
        start_log()
    log = _logs()[0]
    log.setTarget(_log_file(path))
    log.flush()


@contextmanager
def copying_messages_to(path: Path) -> Iterator[None]:
    """Within the block, each message is also appended to the file at ``path``."""
    file = _log_file(path)
    _logger.addHandler(file)
    try:
        yield
    finally:
        _logger.removeHandler(file)
        file.close()


def _log_file(path: Path) -> logging.Handler:
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return file


def end_log() -> None:
    """Stop holding back or writing messages, and close the log's file."""
    for log in _logs():
        _logger.removeHandler(log)
        if log.target:
            log.target.close()


def _logs() -> list[MemoryHandler]:
    return [handler for handler in _logger.handlers if isinstance(handler, MemoryHandler)]
