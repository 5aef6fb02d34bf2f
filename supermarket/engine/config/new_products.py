"""Completing a config that adds products to a trained detector."""

import logging
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process

from supermarket.curation.combining import combine
from supermarket.engine.checkpoints.description import with_training_parts
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.transfer import check_same_task
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import COMBINED_DATA
from supermarket.errors import UserError
from supermarket.formats.dataset import read_split
from supermarket.formats.paths import absolute
from supermarket.runtime import DetectionPredictor

logger = logging.getLogger(__name__)
_BOXES_TO_KEEP_A_PRODUCT, _MOST = 5, 0.8


def adopt_old_model(config: Config, work_dir: Path) -> dict[str, Any]:
    """Give ``config`` the old model's layers, and return the values of the keys that follow from it and the data."""
    if config.weights is None or config.data is None:
        raise UserError("Adding products needs the old model as --weights, and the new photos as --data.")
    if config.class_names:
        raise UserError("Adding products keeps all the old classes and takes the new from --data. Unset class_names.")
    path = str(absolute(str(config.weights)))
    old = read_checkpoint(path)
    check_same_task(config.model, old.model, path)
    # The scales of a quantized model are left: they suit its old weights.
    config.model = with_training_parts({**old.model, "int8": None}, config.model)
    replay, scored_on = config.replay, config.replay or old.trained_on.path
    if not (replay or (scored_on and Path(scored_on).exists())):
        logger.info("The old model's data is not here, so old products are scored only where --data labels them.")
        scored_on = None
    combined: list[Any] = [None, None]
    if is_main_process():
        predictor = checkpoint_predictor(path, config.device)
        assert isinstance(predictor, DetectionPredictor)
        combined[:] = combine(predictor, str(config.data), replay, scored_on, work_dir / COMBINED_DATA)
    broadcast_object_list(combined)
    recipe = config.recipes["old_shown" if replay else _recipe_for(combined[0], len(old.class_names))]
    return {
        "rarity_power": recipe.rarity_power,
        "optim_wrapper.optimizer.lr": recipe.lr,
        **{
            f"algorithm.distiller.distill_losses.{name}.loss_weight": recipe[name]
            for name in ("loss_logits", "loss_maps")
        },
        "img_size": old.img_size,
        "train_dataloader.dataset.path": str(combined[0]),
        "train_dataloader.sampler.new_photos": combined[1],
        "algorithm.teacher": path,
        "algorithm.class_names": list(old.class_names),
    }


def _recipe_for(data: Path, old_classes: int) -> str:
    shown = int((read_split(data, "train").boxes_per_class()[:old_classes] >= _BOXES_TO_KEEP_A_PRODUCT).sum())
    if shown >= _MOST * old_classes:
        return "old_shown"
    logger.warning(
        "The training photos show only %d of the %d old products, so the model stays close to the old one. With the "
        "old data as --replay, it learns the new products much better, and takes fewer old ones for them.",
        *(shown, old_classes),
    )
    return "old_unseen"
