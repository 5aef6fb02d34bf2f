"""The data and the settings of a run that adds products to a trained detector."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process

from supermarket.curation.combining import combine
from supermarket.engine.config.start import Start, StartingFile
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import COMBINED_DATA
from supermarket.errors import UserError
from supermarket.formats.dataset import read_split
from supermarket.runtime import DetectionPredictor

logger = logging.getLogger(__name__)

_MIN_BOXES_TO_KEEP_A_PRODUCT = 5
_MIN_SHARE_OF_OLD_PRODUCTS = 0.8


@dataclass(frozen=True)
class CombinedData:
    """The ``path`` of one dataset of old and new products, and how many of its training photos are ``new_photos``.

    ``shows_old_products`` says whether its training photos have enough of the old products to keep them learnt.
    """

    path: Path
    new_photos: int
    shows_old_products: bool


def combine_with_old_data(config: Config, start: Start, work_dir: Path) -> CombinedData:
    """Write the combined dataset into ``work_dir``. The old model labels its own products in the new photos."""
    assert start.old_model is not None
    old = start.old_model.contents
    if config.class_names:
        raise UserError("Adding products keeps all the old classes and takes the new from --data. Unset class_names.")
    scored_on = config.replay or old.trained_on.path
    if not config.replay and not (scored_on and Path(scored_on).exists()):
        logger.info("The old model's data is not here, so old products are scored only where --data labels them.")
        scored_on = None

    written: list[Any] = [None, None]
    if is_main_process():
        predictor = checkpoint_predictor(start.old_model.path, config.device)
        assert isinstance(predictor, DetectionPredictor)
        written[:] = combine(predictor, str(config.data), config.replay, scored_on, work_dir / COMBINED_DATA)
    broadcast_object_list(written)
    path, new_photos = written
    shows_old_products = bool(config.replay) or _shows_old_products(path, len(old.class_names))
    return CombinedData(path, new_photos, shows_old_products)


def new_product_settings(config: Config, old_model: StartingFile, combined: CombinedData) -> dict[str, Any]:
    """Return the values, by dotted key, that follow from the old model and the combined data."""
    recipe = config.recipes["old_shown" if combined.shows_old_products else "old_unseen"]
    return {
        "rarity_power": recipe.rarity_power,
        "optim_wrapper.optimizer.lr": recipe.lr,
        "algorithm.distiller.distill_losses.loss_logits.loss_weight": recipe.loss_logits,
        "algorithm.distiller.distill_losses.loss_maps.loss_weight": recipe.loss_maps,
        "algorithm.teacher": old_model.path,
        "algorithm.class_names": list(old_model.contents.class_names),
        "img_size": old_model.contents.img_size,
        "train_dataloader.sampler.new_photos": combined.new_photos,
    }


def _shows_old_products(data: Path, old_class_count: int) -> bool:
    boxes = read_split(data, "train").boxes_per_class()[:old_class_count]
    shown = len(boxes[boxes >= _MIN_BOXES_TO_KEEP_A_PRODUCT])
    if shown >= _MIN_SHARE_OF_OLD_PRODUCTS * old_class_count:
        return True
    logger.warning(
        "The training photos show only %d of the %d old products, so the model stays close to the old one. With the "
        "old data as --replay, it learns the new products much better, and takes fewer old ones for them.",
        shown,
        old_class_count,
    )
    return False
