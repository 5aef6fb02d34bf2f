"""What the detector's and the segmentor's datasets share: cached photos, and batches decided by tickets."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from torch.utils.data import get_worker_info

from supermarket.datasets.photo_store import PhotoStore
from supermarket.datasets.samplers import SampleKey
from supermarket.formats.records import Split
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.support.parallel import map_in_threads

Sample = dict[str, Any]
_SLOW_TO_READ_PIXELS = 4_000_000


class PhotoDataset(BaseDataset):
    """Training samples pass through ``pipeline``; with ``test_mode`` they are letterboxed as in prediction.

    Beside its labels, a pipeline gets ``img`` (BGR, its longer side ``img_size``), ``input_size``, ``mixing``, which is
    false in the last epochs, and ``draw_partners``, which takes a count and returns that many other samples to mix in.
    The global random generators are seeded for each sample.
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
        """``rows`` has each photo's labels in a form that pickles fast."""
        self.img_size, self.stride, self.photo_weights = img_size, stride, photo_weights
        self.photos = PhotoStore(split, img_size, test_mode, cache, cache_ram_gb)
        self._weight_ends = photo_weights.cumsum()
        mean_pixels = np.mean([record.size_wh[0] * record.size_wh[1] for record in split.records])
        self._slow_to_read = not self.photos.cached and mean_pixels >= _SLOW_TO_READ_PIXELS
        for row, record in zip(rows, split.records, strict=True):
            row.update(img_path=str(record.image), size_wh=record.size_wh)
        self._rows = rows
        super().__init__(metainfo=metainfo, pipeline=list(pipeline), test_mode=test_mode)
        # From here on rows are serialised in one array, which workers read without copying pages.
        del self._rows

    def load_data_list(self) -> list[dict[str, Any]]:
        return self._rows

    def plain_sample(self, index: int) -> Sample:
        """A photo and its labels at the training size. Its pixels may be the cache's own."""
        raise NotImplementedError

    def data_sample(self, index: int, metainfo: dict[str, Any]) -> Any:
        """What validation needs to know of a photo."""
        raise NotImplementedError

    def pipeline_settings(self) -> Sample:
        raise NotImplementedError

    def letterbox(self, index: int) -> Letterbox:
        return Letterbox.fit(self.get_data_info(index)["size_wh"], self.img_size, self.stride)

    def __getitem__(self, sample_key: SampleKey | int) -> Sample:
        return self.__getitems__([sample_key])[0]

    def __getitems__(self, wanted: Sequence[Any]) -> list[Sample]:
        """A batch, of indices or a ``SeededSampler``'s tickets. Without workers, threads decode its photos."""
        mapped: Any = map if self.photos.cached or get_worker_info() else map_in_threads
        if self.test_mode:
            return list(mapped(self._test_sample, wanted))
        sample_keys = [
            item if isinstance(item, SampleKey) else SampleKey(item, np.random.randint(2**31), True) for item in wanted
        ]
        plain = list(mapped(self.plain_sample, [sample_key.photo for sample_key in sample_keys]))
        samples = []
        for at, sample_key in enumerate(sample_keys):
            np.random.seed(sample_key.seed)
            random.seed(sample_key.seed)
            mixing = {
                "mixing": sample_key.mixing,
                "draw_partners": partial(self._partners, plain[:at] + plain[at + 1 :]),
            }
            sample = self.pipeline({**_own_copy(plain[at]), **self.pipeline_settings(), **mixing})
            samples.append({key: sample[key] for key in plain[at]})
        return samples

    def _partners(self, rest_of_batch: list[Sample], count: int) -> list[Sample]:
        """From the whole set, which learns faster, unless each would cost the decoding of a large photo."""
        if self._slow_to_read and len(rest_of_batch) >= count:
            chosen = [rest_of_batch[index] for index in np.random.permutation(len(rest_of_batch))[:count]]
        else:
            marks = np.random.uniform(0, self._weight_ends[-1], count)
            chosen = [self.plain_sample(index) for index in np.searchsorted(self._weight_ends, marks).tolist()]
        return list(map(_own_copy, chosen))

    def _test_sample(self, index: int) -> Sample:
        info, letterbox = self.get_data_info(index), self.letterbox(index)
        metainfo = {"img_id": index, "img_path": info["img_path"], "ori_shape": info["size_wh"][::-1]}
        sample = self.data_sample(index, metainfo)
        sample.set_data({"letterbox": letterbox})
        return {"img": letterbox.apply(self.photos[index]), "data_sample": sample}


def _own_copy(sample: Sample) -> Sample:
    return {key: value.copy() for key, value in sample.items()}
