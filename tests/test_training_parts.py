"""Parts that only training needs, and the check that a run's checkpoints will open."""

import pytest
import torch
from support import NANO, UNET, random_checkpoint, tiny_options
from torch import nn
from torch.nn.functional import cross_entropy

import supermarket
from supermarket.engine import train
from supermarket.engine.checkpoints.loading import build_model, build_network, read_checkpoint
from supermarket.engine.checkpoints.round_trip import saved_form
from supermarket.errors import UserError
from supermarket.models import BCELoss, YOLOv5Head
from supermarket.registry import MODELS


@MODELS.register_module()
class HeadWithOptionalLoss(YOLOv5Head):
    def __init__(self, loss_extra=None, **arguments):
        super().__init__(**arguments)
        self.loss_extra = loss_extra and MODELS.build(loss_extra)


@MODELS.register_module()
class HeadWithRequiredLoss(HeadWithOptionalLoss):
    def __init__(self, loss_extra, **arguments):
        super().__init__(loss_extra, **arguments)


@MODELS.register_module()
class HeadThatItsLossChanges(HeadWithOptionalLoss):
    def forward(self, features):
        return tuple(logits + (5 if self.loss_extra else 0) for logits in super().forward(features))


@MODELS.register_module()
class LossThatLearns(BCELoss):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, *arguments, **more):
        return self.gain * super().forward(*arguments, **more)


def head_options(kind, loss):
    return {"model.bbox_head.type": kind, "model.bbox_head.loss_extra": {"type": loss}}


def test_a_segmentor_with_a_pixel_sampler_trains_and_opens(outlined_blocks, tmp_path):
    sampler = {"type": "OHEMPixelSampler", "min_kept": 1000}
    options = {"encoder_weights": None, "img_size": 64, "model.decode_head.sampler": sampler}
    train(UNET, tiny_options(outlined_blocks, tmp_path, 1, **options))
    assert supermarket.load(tmp_path / "best.pth")(outlined_blocks.parent / "images/val/1.png").mask.shape == (128, 192)
    assert read_checkpoint(tmp_path / "best.pth").recipe["head"]["sampler"] == sampler


@pytest.mark.parametrize("settings", [{}, {"thresh": 1e-9}])
def test_a_pixel_sampler_makes_the_loss_that_of_the_hardest_pixels(settings):
    options = {
        "model.decode_head.sampler": {"type": "OHEMPixelSampler", "min_kept": 100, **settings},
        "model.decode_head.loss_decode.ce.class_weight": None,
    }
    model = build_network(random_checkpoint(UNET, with_losses=True, **options).model).eval()
    images, masks = torch.randn(1, 3, 32, 32), torch.randint(3, (1, 32, 32))
    masks[:, :8] = 255
    each = cross_entropy(model.encode_decode(images), masks, ignore_index=255, reduction="none")
    assert model.loss(images, masks)["loss_ce"].item() == pytest.approx(each.flatten().topk(100).values.mean().item())


@pytest.mark.parametrize(
    ("kind", "loss", "is_described"),
    [("HeadWithOptionalLoss", "mmdet.L1Loss", False), ("HeadWithRequiredLoss", "BCELoss", True)],
)
def test_a_further_loss_is_described_only_if_the_head_needs_it(kind, loss, is_described):
    config = random_checkpoint(NANO, with_losses=True, **head_options(kind, loss)).model
    head = saved_form(build_network(config), config).description["bbox_head"]
    assert head["type"] == kind and ("loss_extra" in head) == is_described


def test_a_further_loss_and_one_that_learns_resume_and_are_not_needed_to_predict(blocks, tmp_path):
    options = {**head_options("HeadWithOptionalLoss", "mmdet.L1Loss"), "default_hooks.run_folder.score": False}
    options["model.bbox_head.loss_cls.type"] = "LossThatLearns"
    gains = []
    for epochs in (1, 2):
        train(NANO, tiny_options(blocks, tmp_path, epochs, resume=True, img_size=64, **options))
        gains.append(read_checkpoint(tmp_path / "last.pth").training["loss_weights"]["bbox_head.loss_cls.gain"])
    assert gains[1] < gains[0] < 1
    assert build_model(read_checkpoint(tmp_path / "best.pth"), tmp_path).bbox_head.loss_cls is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (head_options("HeadWithRequiredLoss", "mmdet.L1Loss"), "loss_extra"),
        (head_options("HeadThatItsLossChanges", "mmdet.L1Loss"), "computes something else"),
    ],
)
def test_a_head_that_cannot_do_without_its_loss_is_refused(options, cause):
    config = random_checkpoint(NANO, with_losses=True, **options).model
    with pytest.raises(UserError, match=cause):
        saved_form(build_network(config), config)


def test_a_checkpoint_that_would_not_open_is_found_before_the_first_epoch(blocks, tmp_path, caplog):
    options = {"model.bbox_head.type": "supermarket.models.heads.yolov5.YOLOv5Head"}
    with pytest.raises(UserError, match=r"would train a checkpoint that cannot be opened.*is not registered"):
        train(NANO, tiny_options(blocks, tmp_path, 1, **options))
    assert "Epoch 1" not in caplog.text and not list(tmp_path.glob("*.pth"))
