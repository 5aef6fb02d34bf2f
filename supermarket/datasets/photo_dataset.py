"""What the detector's and the segmentor's datasets share: cached photos, and samples that repeat for a seed."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from torch.utils.data import get_worker_info
from typing_extensions import override

from supermarket.datasets.photo_store import PhotoStore
from supermarket.datasets.samplers import SampleKey
from supermarket.formats.records import Split
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.support.parallel import map_in_threads

Sample = dict[str, Any]
"""A photo with its labels, as OpenMMLab's transforms pass it on. Any transform may add keys."""

_SLOW_TO_READ_PIXELS = 4_000_000


class PhotoDataset(BaseDataset):
    """The photos of a ``split``, scaled so that their longer side is ``img_size`` pixels. Subclasses add the labels.

    Training samples pass through ``pipeline``, with Python's and numpy's global random generators seeded for each.
    Beside its labels, a sample has:

    - ``img``, the ``(height, width, 3)`` uint8 BGR photo;
    - ``input_size``, the size that the pipeline must bring it to;
    - ``mixing``, which is false in the last epochs, when photos are no longer to be mixed;
    - ``draw_partners``, a function that takes a count and returns that many other samples to mix in.

    With ``test_mode``, photos are only letterboxed, as in prediction.

    Args:
        rows: Each photo's labels, in a form that pickles fast. ``get_data_info`` gives them back.
        photo_weights: How often each photo is drawn, relative to the others.
        metainfo: mmengine's description of the dataset, with its ``classes``.
        stride: The number of pixels that must divide each side of the network's input.
        cache: Where decoded photos are kept: ``ram``, ``disk`` or ``none``.
        cache_ram_gb: The most memory that a cache in RAM may take.
    """

    photos_per_class: np.ndarray

    def __init__(
        self,
        split: Split,
        rows: list[dict[str, Any]],
        photo_weights: np.ndarray,
        metainfo: dict[str, Any],
        img_size: int,
        pipeline: Sequence[Any] = (),
        stride: int = 32,
        cache: str = "ram",
        cache_ram_gb: float = 2.0,
        test_mode: bool = False,
    ) -> None:
        self.img_size = img_size
        self.stride = stride
        self.photo_weights = photo_weights
        self.photos = PhotoStore(split, img_size, test_mode, cache, cache_ram_gb)
        self._cumulative_weights = photo_weights.cumsum()
        mean_pixels = np.mean([record.size_wh[0] * record.size_wh[1] for record in split.records])
        self._slow_to_read = not self.photos.cached and mean_pixels >= _SLOW_TO_READ_PIXELS
        for row, record in zip(rows, split.records, strict=True):
            row.update(img_path=str(record.image), size_wh=record.size_wh)
        self._rows = rows
        super().__init__(metainfo=metainfo, pipeline=list(pipeline), test_mode=test_mode)
        # From here on rows are serialised in one array, which workers read without copying pages.
        del self._rows

    @override
    def load_data_list(self) -> list[dict[str, Any]]:
        return self._rows

    def plain_sample(self, index: int) -> Sample:
        """A photo and its labels at the training size, before augmentation. Its arrays must not be changed."""
        raise NotImplementedError

    def data_sample(self, index: int, metainfo: dict[str, Any]) -> Any:
        """mmdet's or mmseg's data sample for validating on a photo, with ``metainfo`` and the true labels."""
        raise NotImplementedError

    def pipeline_settings(self) -> Sample:
        """The keys that are the same in every training sample, among them ``input_size``."""
        raise NotImplementedError

    def letterbox(self, index: int) -> Letterbox:
        """How validation scales and pads a photo."""
        return Letterbox.fit(self.get_data_info(index)["size_wh"], self.img_size, self.stride)

    def __getitem__(self, sample_key: SampleKey | int) -> Sample:
        return self.__getitems__([sample_key])[0]

    def __getitems__(self, keys: Sequence[Any]) -> list[Sample]:
        """A batch's samples, by index or by ``SampleKey``. Without a cache or loader workers, threads decode it."""
        map_photos: Any = map if self.photos.cached or get_worker_info() else map_in_threads
        if self.test_mode:
            return list(map_photos(self._test_sample, keys))
        sample_keys = [_as_sample_key(key) for key in keys]
        plain_samples = list(map_photos(self.plain_sample, [key.photo for key in sample_keys]))
        samples = []
        for position, key in enumerate(sample_keys):
            rest_of_batch = plain_samples[:position] + plain_samples[position + 1 :]
            samples.append(self._augmented(plain_samples[position], key, rest_of_batch))
        return samples

    def _augmented(self, plain: Sample, key: SampleKey, rest_of_batch: list[Sample]) -> Sample:
        np.random.seed(key.seed)
        random.seed(key.seed)
        sample = {
            **_own_copy(plain),
            **self.pipeline_settings(),
            "mixing": key.mixing,
            "draw_partners": partial(self._partners, rest_of_batch),
        }
        sample = self.pipeline(sample)
        # Only the photo and its labels go on to the batch.
        return {name: sample[name] for name in plain}

    def _partners(self, rest_of_batch: list[Sample], count: int) -> list[Sample]:
        """Draw ``count`` samples to mix in.

        They come from the whole set, with which a model learns faster, unless each would cost decoding a large photo.
        """
        if self._slow_to_read and len(rest_of_batch) >= count:
            chosen = [rest_of_batch[index] for index in np.random.permutation(len(rest_of_batch))[:count]]
        else:
            marks = np.random.uniform(0, self._cumulative_weights[-1], count)
            chosen = [self.plain_sample(index) for index in np.searchsorted(self._cumulative_weights, marks).tolist()]
        return list(map(_own_copy, chosen))

    def _test_sample(self, index: int) -> Sample:
        info = self.get_data_info(index)
        letterbox = self.letterbox(index)
        metainfo = {"img_id": index, "img_path": info["img_path"], "ori_shape": info["size_wh"][::-1]}
        sample = self.data_sample(index, metainfo)
        sample.set_data({"letterbox": letterbox})
        return {"img": letterbox.apply(self.photos[index]), "data_sample": sample}


def _as_sample_key(key: SampleKey | int) -> SampleKey:
    """A plain index, as other samplers give it, gets a random seed."""
    if isinstance(key, SampleKey):
        return key
    return SampleKey(photo=key, seed=np.random.randint(2**31), mixing=True)


def _own_copy(sample: Sample) -> Sample:
    return {key: value.copy() for key, value in sample.items()}
