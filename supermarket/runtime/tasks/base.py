"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from supermarket.runtime.bundles.bundle import Bundle
from supermarket.runtime.predictors.base import Predictor

RunNetwork = Callable[[np.ndarray], list[np.ndarray]]
"""Takes ``(batch, height, width, 3)`` RGB bytes, and gives the network's float32 outputs."""


@dataclass(frozen=True)
class Agreement:
    """How well an export's results agree with its checkpoint's.

    ``figures`` go into ``bundle.json``. The export fails if one of them is below its entry in ``minimums``.
    ``summary`` is a phrase for the message that ends an export, such as "99.98% of pixels are equal".
    """

    figures: Mapping[str, float]
    minimums: Mapping[str, float]
    summary: str


class Task(ABC):
    """One kind of model, from its bundle to its results.

    ``model_kind`` is what messages call such a model, and ``metric`` is the key of its headline score.
    ``evaluator`` is its ``supermarket.evaluation.evaluators.Evaluator``, and ``training`` its
    ``supermarket.engine.tasks.TrainingTask``. Give either as ``"module:Class"`` to import it only when it is needed.
    """

    name: ClassVar[str]
    model_kind: ClassVar[str]
    metric: ClassVar[str]
    evaluator: ClassVar[str | type]
    training: ClassVar[str | type]

    @abstractmethod
    def bundle_predictor(self, bundle: Bundle, run: RunNetwork, **settings: Any) -> Predictor[Any]:
        """Return the predictor of a bundle whose network ``run`` runs. ``settings`` are for its constructor."""

    @abstractmethod
    def agreement(self, found: Sequence[Any], expected: Sequence[Any], bundle: Bundle) -> Agreement:
        """Compare a bundle's results for some photos with those ``expected`` from its checkpoint."""
