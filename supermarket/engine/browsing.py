"""Batches as a config's training would see them."""

from itertools import islice
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from supermarket.datasets.preview import batch_picture
from supermarket.engine.config.files import explaining_config_mistakes
from supermarket.engine.config.preparation import prepare_config
from supermarket.formats.images.reading import write_image
from supermarket.registry import SCOPE


def draw_batches(config: Config, count: int, folder: Path) -> int:
    """Draw a config's first ``count`` training batches as ``folder/batch_N.jpg``, and return how many there were."""
    config = prepare_config(config)
    config.train_dataloader.update(num_workers=0, persistent_workers=False, pin_memory=False)
    config.train_dataloader.dataset.cache = "none"
    with DefaultScope.overwrite_default_scope(SCOPE), explaining_config_mistakes():
        loader = Runner.build_dataloader(config.train_dataloader, config.seed)
    for number, batch in enumerate(islice(loader, count)):
        write_image(folder / f"batch_{number}.jpg", batch_picture(batch, loader.dataset.metainfo["classes"]))
    return min(count, len(loader))
