"""A checkpoint's recipe: what is stored, who trains with it, and what it may not do."""

import sys
from dataclasses import replace

import pytest
from support import CHAIN, NANO, UNET, random_checkpoint, tiny_options, write_text

from supermarket.chain import compress
from supermarket.chain.planning import plan
from supermarket.engine import load_config, prepare_config, train
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.config.recipe import recipe_of
from supermarket.errors import UserError

SWAP = "configs/compress/swap_activation.py"
NO_FLIPS = [{"type": "RandomAffine", "scale": 0.1}]
SGD = {"type": "SGD", "lr": 0.004, "weight_decay": 0.001, "momentum": 0.8}
OWN_RECIPE = {
    "model.bbox_head.loss_bbox": {"type": "CIoULoss", "loss_weight": 3.0},
    "model.bbox_head.assigner.anchor_t": 6.0,
    "augmentations.low": NO_FLIPS,
    "optim_wrapper.optimizer": SGD,
    "optim_wrapper.clip_grad": {"type": "norm", "max_norm": 10},
    "rarity_power": 0.25,
    "default_hooks.ema": None,
}


@pytest.fixture(scope="module")
def own(blocks, made_once):
    """A checkpoint that was trained with ``OWN_RECIPE``."""
    options = {**OWN_RECIPE, "img_size": 64, "default_hooks.run_folder.score": False}
    return made_once("own_recipe", lambda folder: train(NANO, tiny_options(blocks, folder, 1, **options))) / "best.pth"


def trainings(checkpoint, tmp_path, chain=SWAP, **options):
    config = load_config(chain)
    config.merge_from_dict(options)
    return [stage.training for stage in plan(config, checkpoint, tmp_path).stages if stage.epochs]


def with_recipe(own, tmp_path, **sections):
    checkpoint = read_checkpoint(own)
    replace(checkpoint, recipe={**checkpoint.recipe, **sections}).save(tmp_path / "theirs.pth")
    return tmp_path / "theirs.pth"


def test_a_chain_trains_with_the_recipe_and_hands_it_on_unscaled(own, tmp_path):
    options = {"deploy": None, "max_drop": 1, "epochs": 1, "stages.swap.lr_scale": 0.5}
    compress(SWAP, own, tmp_path, options)
    used = load_config(tmp_path / "stages/1_swap/resolved_config.py")
    head, dataset = used.model.architecture.bbox_head, used.train_dataloader.dataset
    assert (head.loss_bbox, head.assigner.anchor_t) == (OWN_RECIPE["model.bbox_head.loss_bbox"], 6)
    assert (dataset.pipeline, dataset.rarity_power, used.default_hooks.ema.span) == (NO_FLIPS, 0.25, 0)
    assert (used.optim_wrapper.optimizer, used.optim_wrapper.clip_grad.max_norm) == ({**SGD, "lr": 0.002}, 10)
    assert read_checkpoint(tmp_path / "best.pth").recipe == read_checkpoint(own).recipe


def test_every_stage_takes_the_recipe_under_the_users_changes(own, tmp_path):
    stages = trainings(own, tmp_path, CHAIN, **{"training.augmentation": "high", "training.rarity_power": 0.5})
    assert [stage.optim_wrapper.optimizer.lr for stage in stages] == pytest.approx([0.004, 0.004, 0.00012, 0.001])
    for stage in stages:
        assert (stage.model.bbox_head.loss_bbox.type, stage.rarity_power) == ("CIoULoss", 0.5)
        assert stage.augmentations[stage.augmentation] == load_config(NANO).augmentations.high


def test_a_train_config_beats_the_recipe_and_a_file_without_one_gets_the_stock(own, tmp_path, caplog):
    (focal,) = trainings(own, tmp_path, **{"detection.train_config": "configs/ablations/focal.py"})
    assert (focal.model.bbox_head.loss_cls.type, focal.optim_wrapper.optimizer.type) == ("FocalLoss", "Muon")
    replace(read_checkpoint(own), recipe=None).save(tmp_path / "old.pth")
    (stock,) = trainings(tmp_path / "old.pth", tmp_path)
    assert stock.model.bbox_head.loss_bbox.type == "EIoULoss"
    assert "records no recipe, so the stages train with that of configs/yolov5s_supermarket.py" in caplog.text


def test_a_segmentors_recipe_may_use_mmsegs_parts(outlined_blocks, tmp_path):
    config, checkpoint = load_config("configs/unet_classic_supermarket.py"), random_checkpoint(UNET)
    head = {"loss_decode": [{"type": "LovaszLoss", "reduction": "none"}], "sampler": {"type": "OHEMPixelSampler"}}
    config.model.decode_head.loss_decode, config.model.decode_head.sampler = head.values()
    config.train_dataloader.dataset.pipeline = pipeline = [*NO_FLIPS, {"type": "mmseg.PhotoMetricDistortion"}]
    replace(checkpoint, recipe=recipe_of(config)).save(tmp_path / "a.pth")
    (stage,) = trainings(tmp_path / "a.pth", tmp_path, data=str(outlined_blocks))
    assert {key: stage.model.decode_head[key] for key in head} == head
    assert stage.augmentations[stage.augmentation] == pipeline
    assert stage.optim_wrapper.paramwise_cfg.lr_mult.backbone == 1


def test_adding_products_keeps_losses_and_augmentation_and_hands_on_the_old_optimizer(own, blocks, tmp_path):
    config = load_config("configs/yolov5_incremental.py")
    config.merge_from_dict({"weights": str(own), "data": str(blocks), "work_dir": str(tmp_path)})
    config.model.bbox_head.assigner.anchor_t = 5.0
    prepared = prepare_config(config)
    head = prepared.model.architecture.bbox_head
    assert (head.loss_bbox.type, head.assigner.anchor_t) == ("CIoULoss", 5)
    assert (prepared.train_dataloader.dataset.pipeline, prepared.optim_wrapper.optimizer.type) == (NO_FLIPS, "Muon")
    recipe = recipe_of(prepared)
    assert (recipe["optim_wrapper"]["optimizer"], recipe["rarity_power"], recipe["pipeline"]) == (SGD, 0.25, NO_FLIPS)
    config.inherit_recipe = False
    assert prepare_config(config).model.architecture.bbox_head.loss_bbox.type == "EIoULoss"


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"pipeline": [{"type": "planted.Step"}]}, "'planted.Step', which is not registered"),
        ({"pipeline": [{"type": "MixUp", "pipeline": [{"type": "os.mkdir"}]}]}, "'os.mkdir'"),
        ({"pipeline": [{"type": "RandomResize", "scale": 8, "resize_type": "planted"}]}, "'planted'"),
        ({"pipeline": [{"type": "LoadImageFromFile"}]}, "could load other files"),
        ({"pipeline": [{"type": "Mosaic", "_scope_": "planted"}]}, "_scope_"),
        ({"head": {"loss_cls": {"type": "mmseg.DiceLoss", "class_weight": "a.pkl"}}}, "class_weight"),
        ({"head": {"loss_cls": {"type": "Distillation", "teacher": "a.pth"}}}, "could load other files"),
        ({"head": {"init_cfg": {"type": "Pretrained", "checkpoint": "a.pth"}}}, "init_cfg"),
        ({"optim_wrapper": {"constructor": "planted.Maker", "optimizer": SGD}}, "'planted.Maker'"),
        ({"hooks": {"ema": {"type": "CheckpointHook"}}}, "'CheckpointHook'"),
        ({"param_scheduler": {"type": "planted"}}, "'planted'"),
    ],
)
def test_a_recipe_cannot_import_or_open_files(own, tmp_path, monkeypatch, sections, cause):
    write_text(tmp_path / "planted.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=f"{cause}.*detection.train_config=CONFIG"):
        trainings(with_recipe(own, tmp_path, **sections), tmp_path)
    assert "planted" not in sys.modules


def test_a_custom_part_is_needed_only_by_a_stage_that_trains_with_it(own, tmp_path, monkeypatch):
    head = {**read_checkpoint(own).recipe["head"], "loss_cls": {"type": "ShopLoss"}}
    theirs = with_recipe(own, tmp_path, head=head)
    with pytest.raises(UserError, match=r"'ShopLoss'.*custom_imports\.imports=MODULE"):
        trainings(theirs, tmp_path)
    assert trainings(theirs, tmp_path, "configs/compress/calibrate.py") == []
    assert trainings(theirs, tmp_path, **{"training.model.bbox_head.loss_cls.type": "BCELoss"})
    module = "from supermarket.models import BCELoss\nfrom supermarket.registry import MODELS\n"
    write_text(tmp_path / "shop_loss.py", f"{module}@MODELS.register_module()\nclass ShopLoss(BCELoss): ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    (stage,) = trainings(theirs, tmp_path, **{"training.custom_imports.imports": "shop_loss"})
    assert stage.model.bbox_head.loss_cls == {"type": "ShopLoss"}


def test_an_object_in_a_config_does_not_keep_its_checkpoint_from_being_saved(own, tmp_path):
    config = load_config(NANO)
    config.augmentations.low = [*NO_FLIPS, lambda sample: sample]
    with pytest.raises(UserError, match=r"builtins\.function.*train_config"):
        trainings(with_recipe(own, tmp_path, **recipe_of(config)), tmp_path)
