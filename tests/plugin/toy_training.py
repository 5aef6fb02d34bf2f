"""A task, a box decoder and a back end from outside the package: the halves that need torch."""

import torch
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from torch import nn
from torch.nn import functional
from toy_runtime import CountPredictor, DistanceDecoder, closeness

from supermarket.deploy.backends import Converter
from supermarket.engine.tasks import TrainingTask
from supermarket.models import BoxHead, ImagePreprocessor, Network
from supermarket.registry import METRICS, MODELS


@MODELS.register_module()
class Counter(Network, BaseModel):
    """Sums a map of densities for each class. It has no biases, so padding counts for nothing."""

    stride = 8

    def __init__(self, count_head):
        super().__init__(ImagePreprocessor(mean=(114, 114, 114), std=(64, 64, 64)))
        self.body = nn.Sequential(nn.Conv2d(3, 16, 1, bias=False), nn.ReLU(), nn.AvgPool2d(self.stride))
        self.count_head = nn.Conv2d(16, count_head["num_classes"], 1, bias=False)
        self.count_head.num_classes = count_head["num_classes"]

    def raw_outputs(self, inputs):
        return (self.count_head(self.body(inputs)) / 10,)

    def forward(self, inputs, data_samples, mode):
        counts = self.raw_outputs(inputs)[0].float().sum(dim=(2, 3))
        if mode == "predict":
            pairs = zip(counts.tolist(), data_samples, strict=True)
            return [{"counts": found, "labels": sample.record.labels} for found, sample in pairs]
        image, class_id = data_samples[:, :2].long().T
        true = torch.zeros_like(counts).index_put_((image, class_id), torch.ones(len(image)), accumulate=True)
        return {"loss_count": functional.mse_loss(counts, true)}


@METRICS.register_module()
class CountMetric(BaseMetric):
    default_prefix = ""

    def process(self, data_batch, data_samples):
        self.results += data_samples

    def compute_metrics(self, results):
        return {"closeness": closeness([one["counts"] for one in results], [one["labels"] for one in results])}


class CountingTraining(TrainingTask):
    head = "count_head"

    def predictor(self, network, conf, **settings):
        def densities(pixels):
            return self.run(network, network.raw_outputs, pixels)[0].cpu().numpy()

        return CountPredictor(network=densities, **settings)

    def bundle_settings(self, network, conf, config):
        return {"outputs": ("densities",)}


@MODELS.register_module()
class DistanceHead(BoxHead):
    """The cell at the middle of a box learns that box."""

    def __init__(self, in_channels, strides, num_classes):
        super().__init__()
        self.num_classes, self.cell_size = num_classes, strides[0]
        self.conv = nn.Conv2d(in_channels[0], 4 + num_classes, 1)
        self.conv.bias.data = torch.tensor([1.2] * 4 + [-3.0] * num_classes)

    def forward(self, features):
        return (self.conv(features[0]),)

    def box_decoder(self):
        return DistanceDecoder(self.cell_size)

    def loss(self, outputs, targets):
        cells = outputs[0].float().permute(0, 2, 3, 1)
        image, class_id = targets[:, :2].long().T
        boxes = targets[:, 2:] / self.cell_size
        cell_xy = ((boxes[:, :2] + boxes[:, 2:]) / 2).long()
        x, y = cell_xy.T
        classes = torch.zeros_like(cells[..., 4:])
        classes[image, y, x, class_id] = 1
        distances = torch.cat([cell_xy + 0.5 - boxes[:, :2], boxes[:, 2:] - cell_xy - 0.5], dim=1)
        return {
            "loss_cls": 50 * functional.binary_cross_entropy_with_logits(cells[..., 4:], classes),
            "loss_bbox": functional.l1_loss(cells[image, y, x, :4], distances),
        }


class OpenCvConverter(Converter):
    def convert(self, network, bundle):
        return {"model": self.save_onnx(network, bundle)}
