"""Text files that list the photos of each subset, as VOC's ImageSets and Darknet have them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import shared_end
from supermarket.formats.readers.common.text_files import numbered_lines


class SubsetLists:
    """Takes each subset's name with its file. A line is a photo's stem, or a path of which only the end may hold."""

    def __init__(self, lists: Iterable[tuple[str, Path]]) -> None:
        self._entries: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
        for subset, file in lists:
            for _, line in numbered_lines(file):
                *folders, name = line.strip().replace("\\", "/").split("/")
                stem = name.rpartition(".")[0] if is_image_name(name) else name
                self._entries[stem].append((folders, subset))

    def subsets_of(self, photo: Path) -> list[str]:
        """The subsets that list a photo. Among lines of its stem, those count whose folders fit best."""
        entries = self._entries.get(photo.stem, [])
        fits = [shared_end(folders, photo.parts[:-1]) for folders, _ in entries]
        return [subset for (_, subset), fit in zip(entries, fits, strict=True) if fit == max(fits)]
