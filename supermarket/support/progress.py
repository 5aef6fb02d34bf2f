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
    def __init__(self, title: str, total: int | None) -> None:
        self._title, self._total, self._done = title, total, 0
        self._last_line = time.monotonic()
        shown = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(desc=title, total=total, leave=False, dynamic_ncols=True) if shown else None

    def advance(self, note: str = "") -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            logger.info("%s: %d%s %s", self._title, self._done, f" of {self._total}" if self._total else "", note)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track(items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    progress = Progress(title, total)
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()
