"""Hooks that ready a run's model: its weights, anchors, class weights and backward pass."""

import logging

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.compat.cpu_training import make_gradients_dense
from supermarket.datasets.detection import scaled_box_sizes
from supermarket.engine.checkpoints.encoder_weights import load_encoder_weights
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.transfer import transfer_weights
from supermarket.engine.hooks.runner_parts import class_names_of, model_config_of, network_of
from supermarket.engine.tasks import training_task_of
from supermarket.models import YOLOv5Head
from supermarket.models.heads.anchors import best_possible_recall, cluster_anchors
from supermarket.models.losses.segmentation import BY_FREQUENCY, PixelLoss, frequency_weights
from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class StartingWeightsHook(Hook):
    """Loads the config's ``weights`` or ``encoder_weights``, and says what the run starts from.

    The Runner's own ``load_from`` unpickles its file, and matches a head's rows by position, not by class name.
    """

    priority = "VERY_HIGH"

    @override
    def before_train(self, runner: Runner) -> None:
        if runner.cfg.get("resume_from"):
            return
        path = runner.cfg.get("weights")
        if path:
            loaded = transfer_weights(network_of(runner), class_names_of(runner), read_checkpoint(path))
            logger.info("Loaded from %s: %s.", path, loaded)
        elif runner.cfg.get("encoder_weights"):
            load_encoder_weights(network_of(runner).backbone, runner.cfg.encoder_weights)
            logger.info("The encoder starts from %s, the decoder from scratch.", runner.cfg.encoder_weights)
        else:
            model = model_config_of(runner)
            logger.info("%s", training_task_of(model).from_scratch_message(model))


@HOOKS.register_module()
class DenseGradientHook(Hook):
    """Speeds up the backward pass on a CPU, by ``make_gradients_dense``."""

    @override
    def before_train(self, runner: Runner) -> None:
        make_gradients_dense(network_of(runner))


@HOOKS.register_module()
class AutoAnchorHook(Hook):
    """Re-clusters the anchors if fewer than ``min_recall`` of the training boxes match one."""

    priority = "HIGH"

    def __init__(self, min_recall: float = 0.98) -> None:
        self.min_recall = min_recall

    @override
    def before_train(self, runner: Runner) -> None:
        head = network_of(runner).bbox_head
        if runner.cfg.get("resume_from") or not isinstance(head, YOLOv5Head):
            return
        dataset = runner.train_dataloader.dataset
        sizes = scaled_box_sizes(map(dataset.record, range(len(dataset))), dataset.img_size)
        recall = best_possible_recall(sizes, head.anchors.cpu().numpy(), head.assigner.anchor_t)
        message = f"The anchors match {recall:.1%} of the boxes"
        if recall < self.min_recall:
            anchors = cluster_anchors(sizes, *head.anchors.shape[:2])
            new_recall = best_possible_recall(sizes, anchors, head.assigner.anchor_t)
            if new_recall > recall:
                head.anchors.copy_(torch.from_numpy(anchors))
                message += f", so they are re-clustered and now match {new_recall:.1%}"
        logger.info("%s.", message)


@HOOKS.register_module()
class ClassWeightHook(Hook):
    """Gives each loss whose ``class_weight`` is ``"frequency"`` its weights, from the training masks."""

    @override
    def before_train(self, runner: Runner) -> None:
        for loss in network_of(runner).modules():
            if isinstance(loss, PixelLoss) and loss.class_weight == BY_FREQUENCY:
                pixels = runner.train_dataloader.dataset.pixels_per_class.tolist()
                loss.weights = frequency_weights(pixels, loss.frequency_power)
                pairs = zip(class_names_of(runner), loss.weights.tolist(), strict=True)
                logger.info("Class weights: %s.", ", ".join(f"{name} {weight:.1f}" for name, weight in pairs))
