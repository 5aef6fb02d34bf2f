"""Text files that list the photos of each subset, as VOC's ImageSets and Darknet have them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import shared_end
from supermarket.formats.readers.common.text_files import numbered_lines


class SubsetLists:
    """Tells which subsets list a photo. ``lists`` has each subset's name with its text file.

    A line of a file is a photo's stem or a path. A path may be another machine's, so only its end is compared.
    """

    def __init__(self, lists: Iterable[tuple[str, Path]]) -> None:
        self._entries: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
        for subset, file in lists:
            for _, line in numbered_lines(file):
                *folders, name = line.strip().replace("\\", "/").split("/")
                stem = name.rpartition(".")[0] if is_image_name(name) else name
                self._entries[stem].append((folders, subset))

    def subsets_of(self, photo: Path) -> list[str]:
        """The subsets that list a photo. Of several lines with its stem, those count whose folders fit best."""
        entries = self._entries.get(photo.stem, [])
        fits = [shared_end(folders, photo.parts[:-1]) for folders, _ in entries]
        best_fit = max(fits, default=0)
        return [subset for (_, subset), fit in zip(entries, fits, strict=True) if fit == best_fit]
