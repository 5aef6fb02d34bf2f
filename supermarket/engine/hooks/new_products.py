"""The report of a run that adds products."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from supermarket.engine.hooks.access import class_names_of
from supermarket.engine.inference import checkpoint_predictor
from supermarket.engine.run_folder import BEST, METRICS, NEW_PRODUCTS
from supermarket.errors import UserError
from supermarket.evaluation.detection import evaluate
from supermarket.formats.dataset import read_split
from supermarket.formats.records import Split
from supermarket.registry import HOOKS
from supermarket.runtime import DetectionPredictor
from supermarket.support.files import write_json

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class NewProductsReportHook(Hook):
    """Writes the old and the new products' mAP apart, before and after, on the same validation photos.

    The run ends with an error if ``predict`` would find none of the new products.
    """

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
        # All of the split: the old model may have learnt from these photos, but not the new products in them.
        photos = read_split(dataset.path, dataset.split, class_names_of(runner))
        model, old = checkpoint_predictor(work_dir / BEST, runner.cfg.device), self.old_model.class_names
        assert isinstance(model, DetectionPredictor) and isinstance(self.old_model, DetectionPredictor)
        before, after = _scores_by_class(self.old_model, photos), _scores_by_class(model, photos)
        conf, new = model.box_filter.conf, model.class_names[len(old) :]
        report: dict[str, Any] = {"conf": conf}
        for group, names in (("old", old), ("new", new)):
            report[group] = _group_report(names, before, after)
            logger.info("%s products, %s.", group.title(), _summary(report[group], conf))
        write_json(work_dir / NEW_PRODUCTS, report)
        _require_found(report["new"]["per_class"], conf, work_dir)


def _scores_by_class(model: DetectionPredictor, photos: Split) -> dict[str, Any]:
    known = photos.renumbered(model.class_names, leave_out=photos.class_names)
    return evaluate(model, known).to_dict()["per_class"] if known.box_count else {}


def _group_report(names: Sequence[str], before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """AP before and after, and the recall of ``predict``, of each product that was scored and as their mean."""
    per_class = {
        name: {
            "before": before[name]["AP"] if name in before else 0.0,
            "after": after[name]["AP"],
            "recall": after[name]["recall"],
        }
        for name in names
        if name in after
    }
    means = {
        key: fmean(scores[key] for scores in per_class.values()) if per_class else None
        for key in ("before", "after", "recall")
    }
    return {"products": len(names), **means, "per_class": per_class}


def _summary(group: Mapping[str, Any], conf: float) -> str:
    scored = f"{len(group['per_class'])} of {group['products']} in the validation photos"
    if not group["per_class"]:
        return f"{scored}: not scored"
    return (
        f"{scored}: mAP {group['before']:.3f} before, {group['after']:.3f} after; "
        f"predict finds {group['recall']:.0%} of them at confidence {conf:.3f}"
    )


def _require_found(new: Mapping[str, Any], conf: float, work_dir: Path) -> None:
    """AP only ranks boxes, so it can be high while every box of a product lies below the threshold."""
    unfound = [name for name, scores in new.items() if not scores["recall"]]
    advice = "Give more --epochs, more photos of them on the shelf, and the old data as --replay."
    if unfound and len(unfound) == len(new):
        raise UserError(
            f"At the model's confidence of {conf:.3f}, predict finds no new product in the validation photos, whatever "
            f"their mAP. The results are in {work_dir}. {advice}"
        )
    if unfound:
        logger.warning("predict finds no %s in the validation photos. %s", ", no ".join(unfound), advice)
