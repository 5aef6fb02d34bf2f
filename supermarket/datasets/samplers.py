"""The order in which photos are drawn."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import get_dist_info
from torch.utils.data import Sampler

from supermarket.datasets.rarity import resample
from supermarket.errors import UserError
from supermarket.registry import DATA_SAMPLERS


class SampleKey(NamedTuple):
    """Everything that decides a training sample.

    Workers keep no state of their own, so a run repeats whatever their number, and closing mosaic reaches them.
    """

    photo: int
    seed: int
    mixing: bool


@DATA_SAMPLERS.register_module()
class SeededSampler(Sampler[SampleKey]):
    """Draws an epoch by the dataset's ``photo_weights``, the seed and the epoch number.

    Every process draws the same list and takes its own equal share. Weights never change an epoch's length.
    """

    def __init__(self, dataset: Any, seed: int | None = None) -> None:
        self.weights, self.seed = getattr(dataset, "photo_weights", np.ones(len(dataset))), seed or 0
        self.rank, self.world_size = get_dist_info()
        self.epoch, self.mixing, self.epoch_photos = 0, True, len(self.weights)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.epoch_photos / self.world_size)

    def __iter__(self) -> Iterator[SampleKey]:
        random = np.random.default_rng([self.seed, self.epoch])
        photos = resample(self.weights, len(self) * self.world_size, random)
        seeds = random.integers(2**32, size=len(photos))
        share = slice(self.rank, None, self.world_size)
        for photo, seed in zip(photos[share].tolist(), seeds[share].tolist(), strict=True):
            yield SampleKey(photo, seed, self.mixing)


@DATA_SAMPLERS.register_module()
class ReplaySampler(SeededSampler):
    """An epoch has the first ``new_photos`` and, for each, ``old_per_new`` of the rest, other ones each time."""

    def __init__(self, dataset: Any, new_photos: int, old_per_new: float, seed: int | None = None) -> None:
        super().__init__(dataset, seed)
        if not isinstance(old_per_new, int | float) or not old_per_new > 0:
            raise UserError(f"old_per_new must be a number above 0, not {old_per_new!r}.")
        new, old = np.split(self.weights, [new_photos])
        replayed = math.ceil(old_per_new * len(new)) if len(old) else 0
        self.weights = np.concatenate([new / new.sum() * len(new), old / max(old.sum(), 1) * replayed])
        self.epoch_photos = len(new) + replayed


@DATA_SAMPLERS.register_module()
class SameShapeBatchSampler(Sampler[list[int]]):
    """Batches photos of one letterboxed shape, so that validation pads each just as prediction does."""

    def __init__(self, sampler: Any, batch_size: int) -> None:
        by_shape = defaultdict(list)
        for index in sampler:
            by_shape[sampler.dataset.letterbox(index).padded_wh].append(index)
        self.batches = [
            group[start : start + batch_size]
            for group in by_shape.values()
            for start in range(0, len(group), batch_size)
        ]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.batches)


@DATA_SAMPLERS.register_module()
class EvenBatchSampler(Sampler[list[Any]]):
    """Spreads an epoch evenly over batches of at most ``batch_size``, so that no step rests on one leftover photo."""

    def __init__(self, sampler: Any, batch_size: int) -> None:
        self.sampler, self.batch_size = sampler, batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.sampler) / self.batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        items, batches = list(self.sampler), len(self)
        return (items[batch::batches] for batch in range(batches))
