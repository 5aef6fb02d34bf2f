"""Darknet's layout, which CVAT exports as "YOLO 1.1": ``obj.data`` names a list of photos for each subset."""

from pathlib import Path

from typing_extensions import override

from supermarket.formats.paths import written_path
from supermarket.formats.readers.common.text_files import numbered_lines
from supermarket.formats.readers.folder import FolderReader

DATA_FILE = "obj.data"


class DarknetReader(FolderReader):
    """Reads a folder of YOLO label files, with the splits that its ``obj.data`` names.

    The paths in the lists start where Darknet would run, so only their ends are compared with the photos'.
    """

    @staticmethod
    def files_in(folder: Path) -> list[Path]:
        """The ``obj.data`` of a folder, in a list that is empty if there is none."""
        return [folder / DATA_FILE] if (folder / DATA_FILE).is_file() else []

    @override
    def _subset_lists(self) -> list[tuple[str, Path]]:
        lists = []
        for _, line in numbered_lines(self.path / DATA_FILE):
            subset, _, written = (part.strip() for part in line.partition("="))
            file = self.path / written_path(written).name
            if subset != "names" and not subset.startswith("#") and file.suffix == ".txt" and file.is_file():
                lists.append((subset, file))
        return lists
