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
    """Everything that decides a training sample: the photo's index, the augmentation's seed, and whether to mix photos.

    Loader workers keep no state of their own. So a run repeats whatever their number, and turning mosaic off reaches
    workers that are already running.
    """

    photo: int
    seed: int
    mixing: bool


@DATA_SAMPLERS.register_module()
class SeededSampler(Sampler[SampleKey]):
    """Yields an epoch's sample keys, drawn by the dataset's ``photo_weights``, ``seed`` and the epoch's number.

    Every process draws the same list and takes its own equal share. Weights never change an epoch's length. Setting
    ``mixing`` to false turns off mosaic and MixUp.

    mmengine's ``DefaultSampler`` gives only indices. Augmentation then depends on each worker's random state, so a run
    differs with the number of workers.
    """

    def __init__(self, dataset: Any, seed: int | None = None) -> None:
        self.weights = getattr(dataset, "photo_weights", np.ones(len(dataset)))
        self.seed = seed or 0
        self.rank, self.world_size = get_dist_info()
        self.epoch = 0
        self.mixing = True
        self.epoch_photos = len(self.weights)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, counted from 0, whose photos the next iteration gives. The Runner calls this."""
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.epoch_photos / self.world_size)

    def __iter__(self) -> Iterator[SampleKey]:
        rng = np.random.default_rng([self.seed, self.epoch])
        photos = resample(self.weights, len(self) * self.world_size, rng)
        seeds = rng.integers(2**32, size=len(photos))
        share = slice(self.rank, None, self.world_size)
        for photo, seed in zip(photos[share].tolist(), seeds[share].tolist(), strict=True):
            yield SampleKey(photo, seed, self.mixing)


@DATA_SAMPLERS.register_module()
class ReplaySampler(SeededSampler):
    """Mixes old photos in with new ones, so that a model that learns new products does not forget the others.

    The dataset's first ``new_photos`` photos are the new ones. An epoch draws as many from them, and ``old_per_new``
    times as many from the rest, different ones each time.
    """

    def __init__(self, dataset: Any, new_photos: int, old_per_new: float, seed: int | None = None) -> None:
        super().__init__(dataset, seed)
        if not isinstance(old_per_new, int | float) or not old_per_new > 0:
            raise UserError(f"old_per_new must be a number above 0, not {old_per_new!r}.")
        new, old = np.split(self.weights, [new_photos])
        replayed = math.ceil(old_per_new * len(new)) if len(old) else 0
        # Each part's weights add up to the number of photos that are drawn from it.
        new_weights = new / new.sum() * len(new)
        old_weights = old / max(old.sum(), 1) * replayed
        self.weights = np.concatenate([new_weights, old_weights])
        self.epoch_photos = len(new) + replayed


@DATA_SAMPLERS.register_module()
class SameShapeBatchSampler(Sampler[list[int]]):
    """Yields ``sampler``'s indices in batches of at most ``batch_size`` photos of one letterboxed shape.

    Validation then pads each photo just as prediction does. mmdet's ``AspectRatioBatchSampler`` only parts wide photos
    from tall ones, so a photo's padding, and with it its boxes, would depend on the rest of its batch.
    """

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
    """Yields ``sampler``'s epoch in batches of at most ``batch_size`` that differ in size by at most one.

    torch's ``BatchSampler`` can end an epoch with a step on a single photo, or else drops the photos that are left
    over.
    """

    def __init__(self, sampler: Any, batch_size: int) -> None:
        self.sampler = sampler
        self.batch_size = batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.sampler) / self.batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        keys = list(self.sampler)
        batch_count = len(self)
        return (keys[start::batch_count] for start in range(batch_count))
