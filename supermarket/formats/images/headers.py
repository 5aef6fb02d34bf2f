"""Reading the headers of a whole dataset's photos."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.orientation import ImageHeader
from supermarket.formats.images.reading import read_header
from supermarket.support.parallel import usable_cores
from supermarket.support.progress import track

# Below this, starting processes costs more than they save.
_MIN_FOR_PROCESSES = 20_000
_MAX_PROCESSES = 4
_CHUNK = 1000


def headers_of(photos: Sequence[Path], split: str, findings: Findings) -> Iterator[tuple[int, ImageHeader]]:
    """The index and header of each readable photo of a ``split``. The others become errors in ``findings``.

    Other processes read a large set's headers while the caller parses its labels. Threads would not help: Pillow parses
    headers in Python.
    """
    chunks = [list(map(str, photos[start : start + _CHUNK])) for start in range(0, len(photos), _CHUNK)]
    read: Iterator[list[ImageHeader | str]] = map(_read_chunk, chunks)
    if len(photos) >= _MIN_FOR_PROCESSES:
        from joblib import Parallel, delayed

        processes = Parallel(min(usable_cores(), _MAX_PROCESSES), return_as="generator")
        read = processes(map(delayed(_read_chunk), chunks))
    results = (result for chunk in read for result in chunk)
    for index, result in enumerate(track(results, f"Reading {split} labels", len(photos))):
        if isinstance(result, str):
            findings.error(result)
        else:
            yield index, result


def _read_chunk(paths: list[str]) -> list[ImageHeader | str]:
    """Each photo's header, or else the message that says why it cannot be read."""
    results: list[ImageHeader | str] = []
    for path in paths:
        try:
            results.append(read_header(path))
        except UserError as error:
            results.append(str(error))
    return results
