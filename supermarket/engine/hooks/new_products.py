"""The report of a run that adds products."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from typing_extensions import override

from supermarket.engine.hooks.runner_parts import class_names_of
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


@dataclass(frozen=True)
class _ProductScores:
    """A product's AP ``before`` and ``after`` the run, and the share of its boxes that ``predict`` now finds."""

    before: float
    after: float
    recall: float


@dataclass(frozen=True)
class _GroupScores:
    """The means over those of so many ``products`` that the validation photos show, or ``None`` if they show none."""

    products: int
    before: float | None
    after: float | None
    recall: float | None
    per_class: dict[str, _ProductScores]


@HOOKS.register_module()
class NewProductsReportHook(Hook):
    """Writes the old and the new products' mAP apart, before and after, on the same validation photos.

    The run ends with an error if ``predict`` would find none of the new products.
    """

    priority = "LOWEST"

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        self.old_model = checkpoint_predictor(runner.cfg.weights, runner.cfg.device)
        # Checkpoints record how many photos each class was learnt from, and the old model's count too.
        counts = runner.train_dataloader.dataset.photos_per_class
        earlier = self.old_model.trained_on.photos_per_class
        counts[: len(earlier)] = np.maximum(counts[: len(earlier)], earlier)

    @override
    @master_only
    def after_train(self, runner: Runner) -> None:
        work_dir = Path(runner.work_dir)
        if not (work_dir / METRICS).exists():
            return
        # All of the split: the old model may have learnt from these photos, but not the new products in them.
        dataset = runner.cfg.val_dataloader.dataset
        photos = read_split(dataset.path, dataset.split, class_names_of(runner))
        model = checkpoint_predictor(work_dir / BEST, runner.cfg.device)
        assert isinstance(model, DetectionPredictor) and isinstance(self.old_model, DetectionPredictor)
        before = _scores_by_class(self.old_model, photos)
        after = _scores_by_class(model, photos)
        old = _group_scores(self.old_model.class_names, before, after)
        new = _group_scores(model.class_names[old.products :], before, after)

        conf = model.box_filter.conf
        logger.info("Old products, %s.", _summary(old, conf))
        logger.info("New products, %s.", _summary(new, conf))
        write_json(work_dir / NEW_PRODUCTS, {"conf": conf, "old": asdict(old), "new": asdict(new)})
        _require_found(new.per_class, conf, work_dir)


def _scores_by_class(model: DetectionPredictor, photos: Split) -> Mapping[str, Any]:
    known = photos.renumbered(model.class_names, leave_out=photos.class_names)
    return evaluate(model, known).to_dict()["per_class"] if known.box_count else {}


def _group_scores(names: Sequence[str], before: Mapping[str, Any], after: Mapping[str, Any]) -> _GroupScores:
    per_class = {}
    for name in names:
        if name in after:
            earlier_ap = before[name]["AP"] if name in before else 0.0
            per_class[name] = _ProductScores(earlier_ap, after[name]["AP"], after[name]["recall"])
    if not per_class:
        return _GroupScores(len(names), before=None, after=None, recall=None, per_class={})
    return _GroupScores(
        len(names),
        before=fmean(scores.before for scores in per_class.values()),
        after=fmean(scores.after for scores in per_class.values()),
        recall=fmean(scores.recall for scores in per_class.values()),
        per_class=per_class,
    )


def _summary(group: _GroupScores, conf: float) -> str:
    scored = f"{len(group.per_class)} of {group.products} in the validation photos"
    if not group.per_class:
        return f"{scored}: not scored"
    return (
        f"{scored}: mAP {group.before:.3f} before, {group.after:.3f} after; "
        f"predict finds {group.recall:.0%} of them at confidence {conf:.3f}"
    )


def _require_found(new: Mapping[str, _ProductScores], conf: float, work_dir: Path) -> None:
    """Raise a ``UserError`` if ``predict`` finds none of the new products, and warn of each that it misses.

    AP only ranks boxes, so it can be high while every box of a product lies below the threshold.
    """
    unfound = [name for name, scores in new.items() if not scores.recall]
    advice = "Give more --epochs, more photos of them on the shelf, and the old data as --replay."
    if unfound and len(unfound) == len(new):
        raise UserError(
            f"At the model's confidence of {conf:.3f}, predict finds no new product in the validation photos, whatever "
            f"their mAP. The results are in {work_dir}. {advice}"
        )
    if unfound:
        logger.warning("predict finds no %s in the validation photos. %s", ", no ".join(unfound), advice)
