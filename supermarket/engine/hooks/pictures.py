"""Pictures for TensorBoard and mmengine's other visualizer back ends."""

from typing import Any

import cv2
import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image
from typing_extensions import override

from supermarket.datasets.preview import batch_picture
from supermarket.engine.hooks.run_state import is_training
from supermarket.engine.hooks.runner_parts import class_names_of, model_config_of, network_of
from supermarket.engine.tasks import training_task_of
from supermarket.formats.sample_photos import evenly_spaced
from supermarket.registry import HOOKS
from supermarket.runtime.processing.selection import BoxFilter


@HOOKS.register_module()
class PicturesHook(Hook):
    """Sends RGB pictures to the config's ``visualizer.vis_backends``. Without any, it draws nothing.

    They show a training batch of the first and of the last epoch and, at each validation, the same ``photos``
    validation photos with their predictions. No side is longer than ``max_size`` pixels. A picture's step is its epoch.

    mmdet's and mmseg's visualization hooks need their own visualizer, and each serves one task and draws no batch.
    """

    priority = "ABOVE_NORMAL"  # Before AdaptiveEMAHook takes the average out of the network again.

    def __init__(self, photos: int = 4, max_size: int = 1024) -> None:
        self.photos = photos
        self.max_size = max_size
        self._has_shown_batch = False

    @override
    @master_only
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if batch_idx > 0 or not _has_back_end(runner):
            return
        epoch = runner.epoch + 1
        if not self._has_shown_batch or epoch == runner.max_epochs:
            self._has_shown_batch = True
            picture = cv2.cvtColor(batch_picture(data_batch, class_names_of(runner)), cv2.COLOR_BGR2RGB)
            self._send(runner, "train_batch", Image.fromarray(picture), epoch)

    @override
    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if not (self.photos and is_training(runner) and _has_back_end(runner)):
            return
        network = network_of(runner)
        dataset = runner.val_dataloader.dataset
        predictor = training_task_of(model_config_of(runner)).predictor(
            network,
            metrics.get("conf", BoxFilter.conf),
            class_names=class_names_of(runner),
            img_size=dataset.img_size,
            stride=network.stride,
            tile=0,
        )
        indices = evenly_spaced(range(len(dataset)), self.photos)
        paths = [dataset.get_data_info(index)["img_path"] for index in indices]
        for number, result in enumerate(predictor.map(paths), 1):
            self._send(runner, f"val_{number}", result.plot(), runner.epoch)

    def _send(self, runner: Runner, name: str, picture: Image.Image, epoch: int) -> None:
        picture.thumbnail((self.max_size, self.max_size))
        # MLflow's back end takes the name for a file's, and needs its suffix.
        runner.visualizer.add_image(f"{name}.png", np.array(picture), epoch)


def _has_back_end(runner: Runner) -> bool:
    """The Runner's visualizer cannot tell: by default it has a local back end, for the scalars."""
    return bool((runner.cfg.get("visualizer") or {}).get("vis_backends"))
