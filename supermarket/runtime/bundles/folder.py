"""The folder that a command puts a bundle into."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from supermarket.output import claim
from supermarket.runtime.bundles.bundle import MANIFEST, files_listed_in


@contextmanager
def bundle_folder(folder: Path, command: str, option: str, photos: Iterable[Path] = ()) -> Iterator[None]:
    """Hold ``folder`` for ``Bundle.copied_to``. ``option`` is the flag that named it, and ``photos`` are inputs.

    A monitor may be watching it, so a bundle from elsewhere or with edited thresholds is no reason to stop: a copy of
    it is kept in ``earlier_runs``. Any other ``bundle.json`` is refused.
    """
    with claim(folder, command, [MANIFEST], photos=photos, option=option) as output, output.in_place():
        if not files_listed_in(output.folder):
            output.require_own()
        yield
