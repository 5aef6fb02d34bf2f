"""Training, testing and predicting with a segmentor, as users do."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.evaluation import IoUMetric
from safetensors.torch import load_file, save_file
from support import (
    NANO,
    REPOSITORY,
    UNET,
    mask_dataset,
    random_checkpoint,
    read_lines,
    stripes,
    tiny_flags,
    tiny_options,
    write_photo,
    write_text,
)

import supermarket
from supermarket.chain.planning import plan
from supermarket.engine import load_config, prepare_config, train
from supermarket.engine.checkpoints.encoder_weights import find_encoder_weights, load_encoder_weights
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.transfer import transfer_weights
from supermarket.errors import UserError
from supermarket.evaluation.segmentation import SegmentationReport, pixel_confusion
from supermarket.registry import MODELS

SCRATCH = ["--cfg-options", "encoder_weights=None"]


def network(classes, **backbone):
    config = load_config(UNET).model
    config.backbone.update(backbone)
    config.decode_head.num_classes = classes
    return MODELS.build(config)


def test_training_learns_and_writes_its_files(trained_unet):
    metrics = json.loads((trained_unet / "metrics.json").read_text())
    assert metrics["mIoU"] > 0.85 and list(metrics["per_class"])[:2] == ["background", "red"]
    assert {"batch.jpg", "confusion_matrix.png", "curves.png", "predictions.jpg"} <= set(
        os.listdir(trained_unet / "plots")
    )
    assert torch.load(trained_unet / "best.pth", weights_only=True)["task"] == "segmentation"


@pytest.mark.parametrize("flags", [[], ["--tta"], ["--tile", 128]])
def test_test_equals_mmsegs_metric_on_the_predicted_masks(cli, trained_unet, outlined_blocks, tmp_path, flags):
    model = trained_unet / "best.pth"
    assert cli("test", model, "--out", "m.json", *flags)[0] == 0
    assert cli("predict", model, outlined_blocks.parent / "images/val", "--out", "out", *flags)[0] == 0
    reference = IoUMetric(iou_metrics=["mIoU", "mDice"])
    for line in read_lines(tmp_path / "out/predictions.jsonl"):
        reference.dataset_meta = {"classes": line["classes"]}
        files = {"pred_sem_seg": line["mask"], "gt_sem_seg": line["image"].replace("images", "truth")}
        masks = {key: {"data": torch.tensor(cv2.imread(file, cv2.IMREAD_UNCHANGED))} for key, file in files.items()}
        reference.process({}, [masks])
    ours, theirs = json.loads((tmp_path / "m.json").read_text()), reference.compute_metrics(reference.results)
    assert ours["mIoU"] > 0.7
    assert [ours["mIoU"], ours["mDice"]] == pytest.approx([theirs["mIoU"] / 100, theirs["mDice"] / 100], abs=1e-4)


def test_predict_gives_masks_of_the_photos_size_and_spares_labels(cli, trained_unet, tmp_path):
    photo = np.full((667, 1001, 3), 120, np.uint8)
    photo[100:330, 600:830] = (30, 30, 220)
    for name in ("a.jpg", "a.png"):
        cv2.imwrite(name, photo)
    for _ in range(2):
        assert cli("predict", trained_unet / "best.pth", ".", "--out", "out")[0] == 0
    lines = read_lines(tmp_path / "out/predictions.jsonl")
    assert [line["mask"] for line in lines] == [str(tmp_path / f"out/masks/{stem}.png") for stem in ("a", "a_png")]
    mask = cv2.imread(lines[1]["mask"], cv2.IMREAD_UNCHANGED)
    assert mask.shape == (667, 1001) and [lines[1]["classes"][mask[y, 700]] for y in (200, 500)] == [
        "red",
        "background",
    ]
    assert np.array_equal(supermarket.load(trained_unet / "best.pth")(photo).mask, mask)

    labels = mask_dataset(tmp_path / "shop", stripes(0, 1))
    code, _, error = cli("predict", trained_unet / "best.pth", labels / "images", "--out", labels)
    assert code == 1 and "lies in the dataset" in error
    assert np.array_equal(cv2.imread(str(labels / "masks/0.png"), cv2.IMREAD_UNCHANGED), stripes(0, 1))


def test_a_floor_that_masks_mark_as_255_is_not_called_a_gap(tmp_path):
    """The floor is nearly as dark as a gap. A later chain keeps the classes of a model that has no background."""
    random = np.random.default_rng(0)
    for index in range(20):
        mask, left = np.zeros((64, 64), np.uint8), random.integers(4, 40)
        mask[:20], mask[20:40, left : left + 20], mask[48:] = 1, 2, 255
        colours = np.zeros((256, 3))
        colours[[0, 1, 2, 255]] = (200, 60, 40), (190, 190, 190), (20, 20, 20), (40, 40, 70)
        split = "train" if index < 16 else "val"
        photo = (colours[mask] + random.integers(0, 20, (64, 64, 3))).astype(np.uint8)
        write_photo(tmp_path / f"shop/images/{split}/{index}.png", pixels=photo)
        write_photo(tmp_path / f"shop/masks/{split}/{index}.png", pixels=mask)
    data = write_text(
        tmp_path / "shop/data.yaml", "train: images/train\nval: images/val\nmask_names: [goods, shelf, gap]"
    )
    options = {"encoder_weights": None, "img_size": 64, "batch_size": 4, "train_cfg.val_interval": 99}
    options |= {"default_hooks.run_folder.score": False, "optim_wrapper.paramwise_cfg.lr_mult.backbone": 1}
    train(UNET, tiny_options(data, tmp_path / "run", 8, **options))
    found = supermarket.load(tmp_path / "run/best.pth")(tmp_path / "shop/images/val/19.png")
    assert found.class_names == ("goods", "shelf", "gap", "background")
    assert np.mean(found.mask == np.where(mask == 255, 3, mask)) > 0.9 and np.mean(found.mask[50:] == 2) < 0.01

    random_checkpoint(UNET, ("goods", "shelf", "gap")).save(tmp_path / "old.pth")
    chain = load_config("configs/compress/distill.py")
    chain.data = str(data)
    stage = prepare_config(plan(chain, tmp_path / "old.pth", tmp_path / "chain").stages[1].training)
    assert stage.model.decode_head.num_classes == 3


def test_an_added_background_scores_as_mmseg_does_on_the_masks_own_classes():
    random, names = np.random.default_rng(0), ("goods", "shelf", "gap")
    labelled = random.choice(np.uint8([0, 1, 2, 255]), (50, 50))
    predicted = np.where(random.random((50, 50)) < 0.3, random.integers(4, size=(50, 50)), labelled.clip(max=3))
    reference = IoUMetric(iou_metrics=["mIoU"])
    reference.dataset_meta = {"classes": names}
    masks = {"pred_sem_seg": predicted, "gt_sem_seg": labelled}
    reference.process({}, [{key: {"data": torch.tensor(mask)} for key, mask in masks.items()}])
    ours = SegmentationReport((*names, "background"), pixel_confusion(labelled, predicted.astype(np.uint8), 4))
    assert ours.to_dict()["mIoU"] == pytest.approx(reference.compute_metrics(reference.results)["mIoU"] / 100, abs=1e-4)


def test_mixing_up_the_two_tasks_is_explained(cli, trained, trained_unet, blocks, outlined_blocks, tmp_path):
    masks = mask_dataset(tmp_path / "masks_only", stripes(0, 1), stripes(1, 0))
    detector, segmentor = trained / "best.pth", trained_unet / "best.pth"
    for arguments, cause in [
        (["train", UNET, "--data", blocks], "has boxes but no masks or outlines"),
        (["test", segmentor, "--data", blocks], "has boxes but no masks or outlines"),
        (["train", NANO, "--data", masks], "a detector needs boxes"),
        (["test", detector, "--data", masks, "--split", "all"], "a detector needs boxes"),
        (["train", UNET, "--data", outlined_blocks, "--weights", detector], "is a detector, but the config builds a s"),
        (["train", NANO, "--data", blocks, "--weights", segmentor], "is a segmentor, but the config builds a d"),
        (["predict", segmentor, masks / "images", "--out", "o", "--conf", 0.5], "conf is a detector's setting"),
    ]:
        code, _, error = cli(*arguments)
        assert code == 1 and cause in error and len(error.splitlines()) == 1


def test_a_resumed_run_equals_an_unbroken_one(outlined_blocks, tmp_path):
    options = tiny_options(outlined_blocks, tmp_path / "whole", encoder_weights=None)
    train(UNET, options)
    config = load_config(UNET)
    config.merge_from_dict({**options, "data": str(outlined_blocks), "work_dir": str(tmp_path / "broken")})
    runner = Runner.from_cfg(prepare_config(config))
    runner.register_hook(type("Stop", (Hook,), {"after_val": lambda _, r: setattr(r.train_loop, "stop_training", 1)})())
    runner.train()
    assert read_checkpoint(tmp_path / "broken/last.pth").epoch == 1
    train(UNET, {**options, "work_dir": tmp_path / "broken", "resume": True})
    whole, resumed = (read_checkpoint(tmp_path / name / "last.pth").state_dict for name in ("whole", "broken"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_two_processes_train_and_score_every_photo_once(outlined_blocks, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    flags = [*tiny_flags(outlined_blocks, tmp_path, 1), *SCRATCH, "precision=float32"]
    subprocess.run([*launch, REPOSITORY / "tools/train.py", "configs/fcn_supermarket.py", *flags], check=True)
    during = read_checkpoint(tmp_path / "last.pth").training["history"][0]["mIoU"]
    assert during == pytest.approx(json.loads((tmp_path / "metrics.json").read_text())["mIoU"], abs=1e-3)


def test_classes_keep_their_rows_by_name(trained_unet):
    source, model = read_checkpoint(trained_unet / "best.pth"), network(3)
    transfer_weights(model, ["new", "red", "background"], source)
    assert torch.equal(model.decode_head.conv_seg.weight[1:], source.state_dict["decode_head.conv_seg.weight"][[1, 0]])


def test_encoder_weights_load_from_a_file_and_must_fit(tmp_path):
    source, target, file = network(2).backbone, network(2).backbone, tmp_path / "model.safetensors"
    weights = {name: value.contiguous() for name, value in source.state_dict().items()}
    save_file(weights, file)
    load_encoder_weights(target, str(tmp_path))
    torch.testing.assert_close(target.state_dict(), source.state_dict())
    save_file({**weights, "conv1.weight": torch.zeros(1)}, file)
    with pytest.raises(UserError, match=r"has no conv1\.weight of shape"):
        load_encoder_weights(target, str(file))


def test_the_default_encoder_without_dilation_computes_what_torchvisions_resnet_does():
    from torchvision.models import resnet18

    name, reference, ours = (
        load_config(UNET).encoder_weights,
        resnet18().eval(),
        network(2, dilations=(1, 1, 1)).backbone,
    )
    try:
        reference.load_state_dict(load_file(find_encoder_weights(name)))
    except UserError:
        pytest.skip("needs the Hugging Face Hub")
    load_encoder_weights(ours, name)
    ours.eval()
    image, stages = torch.randn(1, 3, 64, 96), list(reference.children())[: 4 + ours.num_stages]
    torch.testing.assert_close(ours(image)[-1], torch.nn.Sequential(*stages)(image), atol=1e-3, rtol=1e-3)


def test_offline_training_is_told_the_ways_on(cli, outlined_blocks, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    code, _, error = cli("train", UNET, "--data", outlined_blocks)
    assert code == 1 and "encoder_weights=FILE" in error and "encoder_weights=None" in error


@pytest.mark.parametrize("backbone", ["mmseg.TIMMBackbone", "VPD"])
def test_a_checkpoint_cannot_name_a_backbone_that_loads_files(trained_unet, tmp_path, backbone):
    checkpoint = read_checkpoint(trained_unet / "best.pth")
    checkpoint.model["backbone"] = {"type": backbone}
    checkpoint.save(tmp_path / "bad.pth")
    with pytest.raises(UserError, match="Refusing"):
        supermarket.load(tmp_path / "bad.pth")
