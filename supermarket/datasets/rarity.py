"""Showing photos of rare products more often."""

from collections.abc import Sequence

import numpy as np

# Keeps the one photo of a mistyped class name from taking over the epoch.
_MAX_WEIGHT = 16


def repeat_factors(labels_per_photo: Sequence[np.ndarray], photos_per_class: np.ndarray, power: float) -> np.ndarray:
    """A weight from 1 to 16 for each photo: ``(mean photos of a class / photos of its rarest class) ** power``.

    This is LVIS's repeat factor (Gupta et al., 2019), which has a power of 0.5, with the mean as its threshold. Classes
    above the mean weigh 1, so a balanced set is left as it is.

    mmengine's ``ClassBalancedDataset`` is not used because it rounds every factor up, so that 1.01 doubles a photo: on
    the Freiburg groceries it adds 49% to an epoch where the factors ask for 7%.
    """
    mean = photos_per_class[photos_per_class > 0].mean()
    by_class = np.minimum((mean / np.maximum(photos_per_class, 1)) ** power, _MAX_WEIGHT)
    photos = np.arange(len(labels_per_photo)).repeat([len(labels) for labels in labels_per_photo])
    weights = np.ones(len(labels_per_photo))
    np.maximum.at(weights, photos, by_class[np.concatenate(labels_per_photo)])
    return weights


def resample(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """``count`` shuffled indices. Each comes as often as its weight deserves, rounded up or down by chance."""
    order = random.permutation(len(weights))
    ends = weights[order].cumsum()
    marks = (np.arange(count) + random.random()) * ends[-1] / count
    return random.permutation(order[np.searchsorted(ends[:-1], marks, side="right")])
