"""What all segmentors share."""

from collections.abc import Sequence

import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor
from torch.nn.functional import interpolate, pad
from typing_extensions import override

from supermarket.compat.upstream import BaseSegmentor
from supermarket.models.network import Network
from supermarket.runtime.predictors.segmentation import mask_of_logits
from supermarket.runtime.processing.letterbox import Letterbox


class PixelClassifier(Network, BaseSegmentor):
    """A network whose one raw output is ``(batch, classes, height, width)`` logits, at any stride."""

    def encode_decode(self, inputs: Tensor, batch_data_samples: object = None) -> Tensor:
        """Return float32 ``(batch, classes, height, width)`` logits for normalised images of any height and width."""
        height, width = inputs.shape[2:]
        margins = (0, -width % self.stride, 0, -height % self.stride)
        padded = pad(inputs, margins, "replicate") if any(margins) else inputs
        # With so few channels, resizing and softmax are several times faster plane by plane than channels-last.
        logits = self.raw_outputs(padded)[0].float().contiguous()
        return interpolate(logits, padded.shape[2:], mode="bilinear")[:, :, :height, :width]

    @override
    def _forward(self, inputs: Tensor, data_samples: object = None) -> Tensor:
        return self.encode_decode(inputs)

    def predict(self, inputs: Tensor, data_samples: list[SegDataSample] | None = None) -> list[SegDataSample]:
        """Return the samples with ``pred_sem_seg``, for normalised ``(batch, 3, height, width)`` images.

        A sample's ``letterbox`` takes its mask to its photo's size. Without one, the mask has the input's size.
        """
        samples = data_samples or [SegDataSample() for _ in inputs]
        input_wh = (inputs.shape[3], inputs.shape[2])
        unchanged = Letterbox(input_wh, input_wh, input_wh)
        for sample, logits in zip(samples, self.encode_decode(inputs).detach().cpu().numpy(), strict=True):
            mask = mask_of_logits(logits, sample.get("letterbox", unchanged))
            sample.pred_sem_seg = PixelData(data=torch.from_numpy(mask)[None])
        return samples

    @override
    def class_layers(self) -> dict[str, int]:
        return {"decode_head.conv_seg": 0}


def mask_batch(labels: Tensor | Sequence[SegDataSample]) -> Tensor:
    """Return a batch's labels as ``(batch, height, width)`` int64 class ids.

    They come as mmseg's data samples or, cheaper to pass between processes, as one tensor already.
    """
    if isinstance(labels, Tensor):
        return labels.long()
    return torch.cat([sample.gt_sem_seg.data for sample in labels]).long()
