"""What each format's reader provides."""

from abc import ABC, abstractmethod
from pathlib import Path

from supermarket.formats.findings import Findings
from supermarket.formats.masks import MaskLegend
from supermarket.formats.records import Split

WITHOUT_PHOTO = "label files passed over, having no photo"


class Reader(ABC):
    """``splits`` are those that the files state; photos that belong to none are in ``train``."""

    format: str
    splits: tuple[str, ...]
    mask_legend = MaskLegend()

    def __init__(self, path: Path, findings: Findings) -> None:
        self.path, self.findings = path, findings

    @property
    @abstractmethod
    def class_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def read(self, split: str) -> Split: ...
