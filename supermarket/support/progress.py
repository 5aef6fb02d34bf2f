"""Progress of long work: a bar on a terminal, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

logger = logging.getLogger(__name__)
Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 30


class Progress:
    """Counts the steps of a job: as a bar on a terminal, and elsewhere as a message every half minute.

    ``total`` is the number of steps, or ``None`` if it is not known.
    """

    def __init__(self, title: str, total: int | None) -> None:
        self._title = title
        self._total = total
        self._done = 0
        self._last_line = time.monotonic()
        shown = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=title, total=total, leave=False, dynamic_ncols=True) if shown else None

    def advance(self, note: str = "") -> None:
        """Count one more step as done, and show ``note``, such as the loss, beside the count."""
        self._done += 1
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            count = f"{self._done} of {self._total}" if self._total else str(self._done)
            logger.info("%s: %s %s", self._title, count, note)

    def close(self) -> None:
        """Take the bar off the terminal."""
        if self._bar is not None:
            self._bar.close()


def track(items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    """Yield ``items``, and show under ``title`` how many of ``total`` have been dealt with."""
    progress = Progress(title, total)
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()
