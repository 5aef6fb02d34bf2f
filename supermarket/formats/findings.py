"""What is wrong with a dataset: raised at once when training, collected when checking."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from supermarket.errors import UserError


class Note(NamedTuple):
    """Something odd that does not stop training, and the file or line at which it was found.

    ``kind`` reads after a count, as in "3 boxes clipped to the image".
    """

    kind: str
    place: str


class Findings:
    """Takes the errors and notes of reading a dataset.

    By default the first error is raised, and notes are only counted by kind in ``counts``. With ``collect``, reading
    goes on: the keys of ``errors`` are the messages in order, and ``notes`` has every note.
    """

    def __init__(self, collect: bool = False) -> None:
        self.collect = collect
        self.errors: dict[str, None] = {}
        self.notes: list[Note] = []
        self.counts: Counter[str] = Counter()

    def error(self, message: str) -> None:
        """Raise ``message`` as a ``UserError`` or, when collecting, keep it and return so that the caller reads on."""
        if not self.collect:
            raise UserError(message)
        self.errors[message] = None

    @contextmanager
    def carrying_on(self) -> Iterator[None]:
        """When collecting, keep a ``UserError`` that the block raises as an error, and go on after the block."""
        try:
            yield
        except UserError as error:
            if not self.collect:
                raise
            self.error(str(error))

    def note(self, kind: str, place: Callable[[], object]) -> None:
        """Count a note of this ``kind``. ``place`` returns the file or line that it is about.

        It is called only when collecting, since finding a line can mean reading the file again.
        """
        self.counts[kind] += 1
        if self.collect:
            self.notes.append(Note(kind, str(place())))
