"""CVAT's "Segmentation mask" and "PASCAL VOC" exports: VOC's folders, with the classes' colours in labelmap.txt."""

import re
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.findings import Findings
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.readers.common.text_files import ends_of, numbered_lines
from supermarket.formats.readers.folder import FolderReader

_LABEL_MAP = "labelmap.txt"
# name:red,green,blue:parts:actions, where the name may hold colons and the colour may be left out.
_ENTRY = re.compile(r"(.*?):\s*(?:(\d+)\s*,\s*(\d+)\s*,\s*(\d+))?\s*:[^:]*:[^:]*")


class CvatMaskReader(FolderReader):
    """Reads VOC's folders with the classes that ``labelmap.txt`` lists.

    A mask holds each class's colour or, if it has one channel, the class's position in that list.
    """

    @staticmethod
    def files_in(folder: Path) -> list[Path]:
        """The ``labelmap.txt`` of a folder, in a list that is empty if there is none of CVAT's.

        TensorFlow's tutorials give their list of a detector's classes the same name.
        """
        file = folder / _LABEL_MAP
        if file.is_file() and (folder / "SegmentationClass").is_dir():
            return [file]
        first_lines = ends_of(file).splitlines()[:10]
        return [file] if any(_ENTRY.fullmatch(line) for line in first_lines) else []

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(path, findings)
        file = path / _LABEL_MAP
        names = []
        colours = []
        for number, line in numbered_lines(file):
            if line.lstrip().startswith("#"):
                continue
            entry = _ENTRY.fullmatch(line.strip())
            if not entry and ":" in line:
                raise UserError(
                    f"{file}, line {number}: expected 'name:red,green,blue::', found {line.strip()[:60]!r}."
                )
            names.append(entry[1] if entry else line)
            if entry and entry[2]:
                colours.append(tuple(map(int, entry.groups()[1:])))
        if len(colours) < len(names):  # Colours tell the classes apart only if each has one.
            colours = []
        self.mask_legend = MaskLegend(self._named(names, file), colours=tuple(colours))
        self._understood.add(file)
