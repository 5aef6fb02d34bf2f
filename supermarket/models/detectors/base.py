"""What all detectors share."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from typing_extensions import override

from supermarket.compat.upstream import BaseDetector, DetDataSample
from supermarket.models.network import Network
from supermarket.runtime.decoders import BoxDecoder, Candidates
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.selection import BoxFilter, select


class Detector(Network, BaseDetector):
    """A network that finds boxes. Every detector and every back end selects them with the same NMS."""

    @abstractmethod
    def box_decoder(self) -> BoxDecoder:
        """Return the decoder of the exported outputs."""

    @abstractmethod
    def candidates(self, inputs: Tensor, min_score: float) -> list[Candidates]:
        """Return the boxes of each normalised image before NMS. Those that score below ``min_score`` may be missing."""

    @abstractmethod
    def decode_in_graph(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return ``(batch, n, 4)`` boxes and ``(batch, n, classes)`` scores from the exported outputs, in torch."""

    @override
    def _forward(self, batch_inputs: Tensor, batch_data_samples: object = None) -> tuple[Tensor, ...]:
        return self.raw_outputs(batch_inputs)

    def predict(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> list[DetDataSample]:
        """Return the samples with ``pred_instances``, for normalised ``(batch, 3, height, width)`` images.

        The first sample's ``box_filter`` selects the boxes, and each sample's ``letterbox`` takes them to its photo's
        pixels. Without those, boxes are selected as for scoring, and stay in the input's pixels.
        """
        box_filter = batch_data_samples[0].get("box_filter", BoxFilter.for_scoring(0))
        input_wh = (batch_inputs.shape[3], batch_inputs.shape[2])
        unchanged = Letterbox(input_wh, input_wh, input_wh)
        found = self.candidates(batch_inputs, box_filter.conf)
        for sample, candidates in zip(batch_data_samples, found, strict=True):
            detections = select(candidates, sample.get("letterbox", unchanged), box_filter, ())
            sample.pred_instances = InstanceData(
                bboxes=torch.from_numpy(detections.boxes),
                scores=torch.from_numpy(detections.scores),
                labels=torch.from_numpy(detections.class_ids),
            )
        return batch_data_samples


def target_table(labels: Tensor | Sequence[DetDataSample]) -> Tensor:
    """Return a batch's labels as a row for each box: image index, class id, ``x0, y0, x1, y1``.

    They come as mmdet's data samples or, cheaper to pass between processes, as that table already.
    """
    if isinstance(labels, Tensor):
        return labels
    tables = []
    for index, sample in enumerate(labels):
        boxes = getattr(sample.gt_instances.bboxes, "tensor", sample.gt_instances.bboxes)
        class_ids = sample.gt_instances.labels[:, None].to(boxes)
        tables.append(torch.cat([torch.full_like(class_ids, index), class_ids, boxes], dim=1))
    return torch.cat(tables)
