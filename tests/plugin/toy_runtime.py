"""A task, a box decoder and a back end from outside the package: the halves that need no torch."""

from dataclasses import dataclass

import cv2
import numpy as np

from supermarket.evaluation.evaluators import Evaluator
from supermarket.formats.dataset import read_split
from supermarket.runtime import Prediction, Predictor
from supermarket.runtime.backends import BACKENDS, Runner
from supermarket.runtime.decoders import DECODERS, BoxDecoder, Candidates
from supermarket.runtime.tasks import TASKS, Agreement, Task


# A task: how many products of each class does a photo show?
@dataclass(frozen=True)
class Counts(Prediction):
    counts: dict[str, float]

    def to_dict(self):
        return {"counts": self.counts}

    def drawn_on(self, image, with_legend=True):
        return cv2.putText(image.copy(), f"{sum(self.counts.values()):.0f}", (4, 24), 0, 1, (255, 255, 255))


class CountPredictor(Predictor[Counts]):
    task = "counting"

    def infer(self, pixels):
        return self.network(pixels).sum(axis=(2, 3))

    def merge(self, size_wh, outputs):
        counts = np.mean([counts for _, counts in outputs], axis=0)
        return Counts(dict(zip(self.class_names, counts.tolist(), strict=True)))


def closeness(found, labels):
    """1 where every count is right, and 0 where the errors add up to the number of products."""
    true = [np.bincount(photo, minlength=len(found[0])) for photo in labels]
    return float(1 - np.abs(np.subtract(found, true)).sum() / np.sum(true))


class CountEvaluator(Evaluator):
    def score(self, predictor, dataset, split, plots, ends_training):
        records = read_split(dataset, split, predictor.class_names).records
        found = [list(result.counts.values()) for result in predictor.map([record.image for record in records])]
        return {"closeness": closeness(found, [record.labels for record in records])}


@TASKS.register
class Counting(Task):
    name = "counting"
    model_kind = "counter"
    metric = "closeness"
    evaluator = CountEvaluator
    training = "toy_training:CountingTraining"

    def bundle_predictor(self, bundle, run, **settings):
        return CountPredictor(network=lambda pixels: run(pixels)[0], **settings)

    def agreement(self, found, expected, bundle):
        pairs = zip(found, expected, strict=True)
        equal = float(np.mean([np.allclose(*(list(one.counts.values()) for one in pair), atol=0.01) for pair in pairs]))
        return Agreement({"counts_equal": equal}, {"counts_equal": 1}, f"{equal:.0%} of counts are equal")


# A decoder: each cell of one map gives its distances to a box's four sides, and a logit for each class.
@DECODERS.register
@dataclass(frozen=True)
class DistanceDecoder(BoxDecoder):
    name = "distances"
    output_names = ("cells",)

    cell_size: int

    def decode(self, outputs, min_score):
        (cells,) = outputs
        rows = cells.reshape(len(cells), -1).T
        y, x = np.divmod(np.arange(len(rows)), cells.shape[2])
        centres = np.stack([x, y], axis=1) + 0.5
        boxes = np.hstack([centres - rows[:, :2], centres + rows[:, 2:4]]) * self.cell_size
        return Candidates(boxes, 1 / (1 + np.exp(-rows[:, 4:])))


# A back end: OpenCV's own network runner.
@BACKENDS.register
class OpenCvRunner(Runner):
    name = "opencv"
    converter = "toy_training:OpenCvConverter"

    @classmethod
    def library(cls):
        return cv2

    def load(self):
        self.net = cv2.dnn.readNetFromONNX(str(self.bundle.path("model")))

    def __call__(self, pixels):
        self.net.setInput(self.normalised(pixels))
        return list(self.net.forward(list(self.bundle.outputs)))
