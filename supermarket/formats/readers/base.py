"""What each format's reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from supermarket.formats.findings import Findings
from supermarket.formats.images.masks import MaskLegend
from supermarket.formats.names import class_list, clean_name, name_from_id
from supermarket.formats.records import Split


def unsplit_note(subset: str) -> str:
    """The note for photos that a tool keeps in a subset whose name is none of the splits'."""
    return f"photos of the subset '{subset}' went to train, as its name is no split's"


class Reader(ABC):
    """Reads the dataset at ``path`` in one format, and reports what is wrong with it to ``findings``.

    Photos' paths are given as text, which is several times as fast as ``Path`` in a set of 100,000 photos.

    Attributes:
        format: The format's name, as messages show it.
        splits: The splits that the files state. Photos that belong to none are in ``train``.
        mask_legend: What the files say about the values in the dataset's masks.
        unnamed: The names that were made up for classes with a blank name, each with that class's id.
    """

    format: str
    splits: tuple[str, ...]
    mask_legend = MaskLegend()
    # Whether the user named one photo's label file, so that the files around it are no part of the dataset.
    reads_one_photo = False

    def __init__(self, path: Path, findings: Findings) -> None:
        self.path = path
        self.findings = findings
        self.unnamed: dict[str, str] = {}

    @property
    @abstractmethod
    def class_names(self) -> tuple[str, ...]:
        """The classes of the boxes, in the dataset's order."""

    @abstractmethod
    def photos(self, split: str) -> Sequence[str]:
        """The paths of a split's photos, which are not opened."""

    @abstractmethod
    def other_files(self) -> Iterable[str]:
        """The paths of all other files that this reader uses, or passes over with a note of its own."""

    @abstractmethod
    def read(self, split: str) -> Split:
        """The photos of a split with their labels."""

    def _named(self, names: Iterable[str], where: object) -> tuple[str, ...]:
        """A list of classes whose positions are their ids, with a name for each blank one."""
        return class_list([self._name_of(name, index) for index, name in enumerate(names)], where)

    def _name_of(self, name: str, class_id: object) -> str:
        """A class's cleaned name or, if that is blank, one made from its id."""
        if cleaned := clean_name(name):
            return cleaned
        self.unnamed[name_from_id(class_id)] = str(class_id)
        return name_from_id(class_id)
