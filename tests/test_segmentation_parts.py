"""The segmentor's losses, metric, augmentation, network and predictor, each against an independent reference."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmseg.evaluation import IoUMetric
from torch.nn import functional

from supermarket.datasets import Mosaic, RandomAffine, RandomFlip
from supermarket.engine import load_config
from supermarket.evaluation.segmentation import SegmentationReport, pixel_confusion
from supermarket.models.heads.decode_heads import doubling
from supermarket.models.losses.segmentation import CrossEntropyLoss, DiceLoss, FocalLoss, frequency_weights
from supermarket.registry import MODELS
from supermarket.runtime import SegmentationPredictor
from supermarket.runtime.predictors.segmentation import mask_of_logits
from supermarket.runtime.processing.letterbox import Letterbox
from supermarket.runtime.processing.views import tiles_of

LOSSES = [CrossEntropyLoss(class_weight=[1, 3]), DiceLoss(), FocalLoss(gamma=0.5)]


def test_losses_equal_values_worked_by_hand():
    # Four pixels, whose chances of class 1 are these; the last is ignored.
    chances, target = torch.tensor([0.2, 0.9, 0.6, 0.3]), torch.tensor([[[0, 1, 1, 255]]])
    logits = torch.stack([1 - chances, chances]).log()[None, :, None]
    weighted = -(math.log(0.8) + 3 * math.log(0.9) + 3 * math.log(0.6)) / 7
    focal = -(0.2**2 * math.log(0.8) + 0.1**2 * math.log(0.9) + 0.4**2 * math.log(0.6)) / 3
    dice = 1 - (2 * 0.8 / (1.3 + 1) + 2 * 1.5 / (1.7 + 2)) / 2
    assert CrossEntropyLoss(class_weight=[1, 3])(logits, target) == pytest.approx(weighted)
    assert FocalLoss(gamma=2)(logits, target) == pytest.approx(focal)
    assert DiceLoss(loss_weight=2)(logits, target) == pytest.approx(2 * dice)


def test_cross_entropy_equals_pytorchs():
    torch.manual_seed(0)
    logits, target, weights = torch.randn(3, 4, 9, 7), torch.randint(5, (3, 9, 7)), [1, 2, 0.5, 7]
    target[target == 4] = 255
    expected = functional.cross_entropy(logits, target, torch.tensor(weights), ignore_index=255)
    torch.testing.assert_close(CrossEntropyLoss(class_weight=weights)(logits, target), expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_an_ignored_image_adds_nothing(loss):
    torch.manual_seed(0)
    logits, target = (20 * torch.randn(2, 2, 5, 5)).requires_grad_(), torch.randint(2, (2, 5, 5))
    target[1] = 255
    torch.testing.assert_close(loss(logits, target), loss(logits[:1], target[:1]))
    (gradient,) = torch.autograd.grad(loss(logits, target), logits)
    assert gradient[0].any() and gradient.isfinite().all() and not gradient[1].any()
    alone = loss(logits[1:], target[1:])
    assert alone == 0 and not torch.autograd.grad(alone, logits)[0].any()


def test_class_weights_follow_pixel_frequency_up_to_a_cap():
    assert frequency_weights([9_000_000, 1_000_000, 90_000, 3, 0], 0.5).tolist() == [1, 3, 10, 20, 20]


@given(st.integers(0, 2**16), st.integers(2, 9))
def test_metrics_equal_mmsegs(seed, count):
    random = np.random.default_rng(seed)
    # The last class is never labelled, and in some draws never predicted either.
    labelled = random.choice([*range(count - 1), 255], (3, 11, 13)).astype(np.uint8)
    predicted = random.integers(count - seed % 2, size=labelled.shape, dtype=np.uint8)
    pairs = list(zip(labelled, predicted, strict=True))
    ours = SegmentationReport("abcdefghi"[:count], sum(pixel_confusion(*pair, count) for pair in pairs)).to_dict()
    areas = [IoUMetric.intersect_and_union(torch.tensor(p), torch.tensor(t), count, 255) for t, p in pairs]
    theirs = IoUMetric.total_area_to_metrics(*map(sum, zip(*areas, strict=True)), ["mIoU", "mDice"])
    assert ours["pixel_accuracy"] == pytest.approx(theirs["aAcc"])
    for key in ("IoU", "Dice"):
        assert ours[f"m{key}"] == pytest.approx(np.nanmean(theirs[key]))
        assert [row[key] for row in ours["per_class"].values()] == pytest.approx(theirs[key][~np.isnan(theirs[key])])


def test_pixel_counts_are_exact_past_float32():
    mask = np.zeros((4097, 4099), np.uint8)
    assert pixel_confusion(mask, mask, 2).tolist() == [[4097 * 4099, 0], [0, 0]]


@given(st.integers(0, 2**16))
def test_augmentation_moves_the_mask_with_its_photo(seed):
    def coloured():
        mask = np.random.randint(3, size=(3, 4), dtype=np.uint8).repeat(20, 0).repeat(20, 1)
        return {"img": np.eye(3, dtype=np.uint8)[mask] * 255, "gt_seg_map": mask}

    np.random.seed(seed)
    sample = {**coloured(), "input_size": (96, 64), "mixing": True, "draw_partners": lambda n: [coloured()] * n}
    for transform in (Mosaic(0.5), RandomAffine(0.4, 0.2, 30, 5), RandomFlip(0.5, 0.5)):
        sample = transform(sample)
    image, mask = sample["img"], sample["gt_seg_map"]
    pure = image.max(axis=2) > 220
    assert mask.shape == (64, 96) and np.array_equal(image.argmax(axis=2)[pure], mask[pure])
    assert (mask[(image == 114).all(axis=2)] == 255).all()


@pytest.mark.parametrize(
    ("config", "head"),
    [
        ("unet", {}),
        ("unet_classic", {}),
        ("fcn", {}),
        ("fcn", {"upsample": "transposed"}),
        ("fcn", {"_delete_": True, "type": "PSPHead", "channels": 8, "loss_decode": {"type": "DiceLoss"}}),
    ],
)
def test_a_network_takes_any_size_and_every_weight_learns(config, head):
    config = load_config(f"configs/{config}_supermarket.py")
    config.merge_from_dict({"model.decode_head": {**head, "num_classes": 3}})
    if not head.get("_delete_"):
        config.model.decode_head.loss_decode.ce.class_weight = None
    model, images = MODELS.build(config.model), torch.randn(2, 3, 67, 101)
    assert model(images).shape == (2, 3, 67, 101)
    sum(model(images, torch.randint(3, (2, 67, 101)), mode="loss").values()).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_a_transposed_convolution_starts_as_bilinear_upsampling():
    x, inside = torch.randn(1, 3, 5, 7), np.s_[..., 1:-1, 1:-1]
    torch.testing.assert_close(doubling("transposed", 3)(x)[inside], doubling("bilinear", 3)(x)[inside])


@given(st.tuples(st.integers(20, 300), st.integers(20, 300)), st.integers(2, 6))
def test_logits_become_a_mask_as_in_mmseg(size_wh, count):
    letterbox = Letterbox.fit(size_wh, 90, 16)
    (width, height), (left, top) = letterbox.padded_wh, letterbox.offset_xy
    logits = torch.randn(1, count, height // 4, width // 4, generator=torch.Generator().manual_seed(0))
    full = functional.interpolate(logits, (height, width), mode="bilinear")
    cropped = full[..., top : top + letterbox.scaled_wh[1], left : left + letterbox.scaled_wh[0]]
    expected = functional.interpolate(cropped, size_wh[::-1], mode="bilinear")[0].argmax(0).numpy()
    assert (mask_of_logits(logits[0].numpy(), letterbox) == expected).mean() > 0.999


@given(st.tuples(st.integers(1, 900), st.integers(1, 900)), st.integers(32, 500))
def test_tiles_cover_the_photo_and_overlap(size_wh, tile):
    tiles = np.array(tiles_of(size_wh, tile))
    for axis, side in enumerate(size_wh):
        starts, ends = np.unique(tiles[:, axis]), np.unique(tiles[:, axis + 2])
        assert starts[0] == 0 and ends[-1] == side and (ends - starts == min(tile, side)).all()
        assert (ends[:-1] - starts[1:] >= tile / 4 - 1).all()


@pytest.mark.parametrize(("tta", "tile"), [(False, None), (True, None), (False, 300), (True, 300)])
def test_every_view_lands_on_its_own_pixels(tta, tile):
    seen = []

    def network(pixels):
        """Its classes are the colours blue, green and red."""
        seen.extend(pixels)
        return pixels[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 50

    truth = np.random.default_rng(0).integers(3, size=(5, 7), dtype=np.uint8).repeat(143, 0).repeat(143, 1)[:667]
    predictor = SegmentationPredictor(network=network, class_names="bgr", img_size=250, stride=16, tta=tta, tile=tile)
    mask = predictor(np.eye(3, dtype=np.uint8)[truth] * 255).mask
    assert mask.shape == (667, 1001) and (mask == truth).mean() > 0.985
    assert len(seen) == (6 if tta else 1) * (15 if tile else 1)
    assert {pixels.shape[1] for pixels in seen} == ({128, 256, 384} if tta else {256})
    assert not tta or np.array_equal(seen[1], seen[0][:, ::-1])
