"""What is wrong with a dataset: raised at once when training, collected when checking."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from supermarket.errors import UserError


class Oddity(NamedTuple):
    """Something that does not stop training. ``kind`` reads after a count, as in "3 boxes clipped to the image"."""

    kind: str
    place: str


class Findings:
    def __init__(self, collect: bool = False) -> None:
        self.collect = collect
        self.errors: dict[str, None] = {}
        self.oddities: list[Oddity] = []
        self.counts: Counter[str] = Counter()

    def error(self, message: str) -> None:
        """If this returns, the caller passes over the faulty part and reads on."""
        if not self.collect:
            raise UserError(message)
        self.errors[message] = None

    @contextmanager
    def carrying_on(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if not self.collect:
                raise
            self.error(str(error))

    def note(self, kind: str, place: Callable[[], object]) -> None:
        """``place`` is called only when collecting, since finding a line can mean reading the file again."""
        self.counts[kind] += 1
        if self.collect:
            self.oddities.append(Oddity(kind, str(place())))
