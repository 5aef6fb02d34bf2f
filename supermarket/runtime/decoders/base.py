"""What every box decoder provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from supermarket.runtime.processing.selection import Candidates


@dataclass(frozen=True)
class BoxDecoder(ABC):
    """Turns one kind of head's outputs into boxes and scores.

    A subclass is a dataclass. Its ``name`` and its fields are stored as keys of ``bundle.json``, so fields hold only
    what JSON can.
    """

    name: ClassVar[str]
    # Whether the network's graph computes the boxes, with operators that not every back end takes.
    decodes_in_graph: ClassVar[bool] = False
    # Whether many boxes that score just over 0.1 are a sign of products too small to see, which automatic tiles go by.
    # A head that is trained with a focal loss gives such scores to plain background too.
    faint_boxes_mean_tiny_products: ClassVar[bool] = False

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """A name for each of the network's outputs, in their order."""

    @abstractmethod
    def decode(self, outputs: Sequence[np.ndarray], min_score: float) -> Candidates:
        """Return the candidates of one image, from its float32 ``outputs`` without their batch axis.

        Rows in which no class reaches ``min_score`` may be left out, which saves time.
        """
