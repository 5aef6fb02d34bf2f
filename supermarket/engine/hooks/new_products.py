"""The report of a run that adds products."""

import json
import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from supermarket.engine.hooks.access import class_names_of
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import METRICS, NEW_PRODUCTS
from supermarket.evaluation.comparing import standing_of
from supermarket.files import write_json
from supermarket.formats.dataset import Dataset
from supermarket.registry import HOOKS

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class OldAndNewHook(Hook):
    """Writes the old and the new products' mAP apart, before and after, on the same validation photos."""

    priority = "LOWEST"

    @master_only
    def before_train(self, runner: Runner) -> None:
        self.old_model = checkpoint_predictor(runner.cfg.weights, runner.cfg.device)
        # Checkpoints record how many photos each class was learnt from, and the old model's count too.
        counts, earlier = runner.train_dataloader.dataset.photos_per_class, self.old_model.trained_on.photos_per_class
        counts[: len(earlier)] = np.maximum(counts[: len(earlier)], earlier)

    @master_only
    def after_train(self, runner: Runner) -> None:
        work_dir, dataset = Path(runner.work_dir), runner.cfg.val_dataloader.dataset
        if not (work_dir / METRICS).exists():
            return
        before = standing_of(self.old_model, Dataset(dataset.path), dataset.split).by_class
        after = {
            name: scores["AP"] for name, scores in json.loads((work_dir / METRICS).read_bytes())["per_class"].items()
        }
        old = self.old_model.class_names
        report: dict[str, Any] = {}
        for group, names in (("old", old), ("new", class_names_of(runner)[len(old) :])):
            scored = {name: {"before": before[name], "after": after[name]} for name in names if name in after}
            means: dict[str, Any] = {
                when: fmean(ap[when] for ap in scored.values()) if scored else None for when in ("before", "after")
            }
            report[group] = {"products": len(names), **means, "per_class": scored}
            figures = "mAP {before:.3f} before, {after:.3f} after".format(**means) if scored else "not scored"
            logger.info(
                "%s products, %d of %d in the validation photos: %s.", group.title(), len(scored), len(names), figures
            )
        write_json(work_dir / NEW_PRODUCTS, report)
