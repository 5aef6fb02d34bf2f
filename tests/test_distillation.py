"""Distillation's losses, against their definitions, and its teachers."""

from pathlib import Path

import pytest
import torch
from support import FCN, NANO, UNET, random_checkpoint
from torch.distributions import Bernoulli, Categorical, kl_divergence

from supermarket.compression.distillation_losses import DetectionLogitLoss, PixelLogitLoss, binary_divergence
from supermarket.compression.rewriting import build_stage
from supermarket.engine import load_config
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.engine.tasks import training_task_of
from supermarket.errors import UserError

DISTILL = "configs/compress/distill.py"
IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def distillation(student, teacher, folder):
    teacher.save(folder / "teacher.pth")
    distiller = load_config(DISTILL).to_dict()[training_task_of(student.model).task.name]["distiller"]
    settings = {"teacher": str(folder / "teacher.pth"), "class_names": student.class_names, "distiller": distiller}
    return build_stage({"type": "Distillation", **settings}, student, Path("test"))


def test_divergences_are_binary_for_the_detector_and_over_classes_for_pixels():
    student, teacher = 3 * torch.randn(2, 2, 4, 5, 6, generator=torch.Generator().manual_seed(0))
    expected = kl_divergence(Bernoulli(logits=teacher / 2), Bernoulli(logits=student / 2)) * 4
    torch.testing.assert_close(binary_divergence(student, teacher, 2), expected, atol=1e-5, rtol=0)
    theirs, ours = (Categorical(logits=logits.movedim(1, -1) / 2) for logits in (teacher, student))
    torch.testing.assert_close(PixelLogitLoss(2, 1)(student, teacher), kl_divergence(theirs, ours).mean() * 4)


def test_the_same_box_under_other_anchors_costs_nothing():
    teacher = torch.randn(1, 6, 2, 2, generator=torch.Generator().manual_seed(0))
    student = teacher.clone()
    # A size is the anchor times a squared sigmoid, so an anchor four times as large needs half the sigmoid.
    student[:, 2:4] = (teacher[:, 2:4].sigmoid() / 2).logit()
    loss = DetectionLogitLoss(2, 1)
    loss.anchor_shift = torch.full((1, 1, 2), 0.25).log()
    assert loss([student], [teacher]) == pytest.approx(0, abs=1e-5) and loss([teacher], [teacher]) > 1


def test_a_teachers_classes_are_matched_by_name_and_it_stays_frozen(tmp_path):
    student, teacher = random_checkpoint(NANO, ("a", "c"), with_losses=True), random_checkpoint(NANO, ("c", "b", "a"))
    stage = distillation(student, teacher, tmp_path).train()
    whole = build_model(teacher, tmp_path)(IMAGES)[0].unflatten(1, (3, 8))
    before = {name: value.clone() for name, value in stage.teacher.state_dict().items()}
    stage.init_weights()
    losses = stage(IMAGES, torch.tensor([[0, 1, 10, 10, 40, 50.0]]), mode="loss")
    stage.parse_losses(losses)[0].backward()
    assert {"loss_logits", "loss_fine", "loss_cls"} <= losses.keys()
    assert all(value.grad is None for value in stage.teacher.parameters())
    assert all(value.grad is not None for value in stage.distiller.parameters())
    torch.testing.assert_close(stage.teacher.state_dict(), before, atol=0, rtol=0)
    found = stage.teacher(IMAGES)[0].unflatten(1, (3, 7))
    torch.testing.assert_close(found, whole[:, :, [0, 1, 2, 3, 4, 7, 5]], atol=1e-4, rtol=0)


def test_a_teacher_sees_photos_as_it_was_trained_to(tmp_path):
    teacher = random_checkpoint(
        UNET, **{"model.data_preprocessor.mean": (9, 8, 7), "model.data_preprocessor.std": (99,) * 3}
    )
    stage, seen = distillation(random_checkpoint(FCN), teacher, tmp_path), []
    stage.teacher.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    stage(stage.data_preprocessor.normalise(pixels), torch.zeros(1, 64, 64), mode="loss")
    torch.testing.assert_close(seen[0], (pixels - torch.tensor([9, 8, 7])).permute(0, 3, 1, 2) / 99)


@pytest.mark.parametrize(
    ("config", "names", "cause"), [(UNET, "ab", "is a segmentor"), (NANO, "ac", "not know the class 'b'")]
)
def test_a_teacher_that_cannot_teach_is_refused(tmp_path, config, names, cause):
    with pytest.raises(UserError, match=cause):
        distillation(random_checkpoint(NANO, ("a", "b")), random_checkpoint(config, tuple(names)), tmp_path)


def test_a_yolov5x_teaches_a_pruned_yolov5s_and_stays_out_of_the_result(cli, blocks, tmp_path):
    random_checkpoint("configs/yolov5x_supermarket.py").save(tmp_path / "x.pth")
    small = random_checkpoint("configs/yolov5s_supermarket.py")
    student = build_stage({"type": "ChannelPruning", "flops": 0.5}, small, tmp_path).rewrite(small, [])
    student.save(tmp_path / "s.pth")
    flags = ["--data", blocks, "--epochs", 1, "--img-size", 64, "--work-dir", "run", "--cfg-options", "deploy=None"]
    code, said, _ = cli("compress", DISTILL, "s.pth", "--teacher", "x.pth", *flags)
    result, name = read_checkpoint(tmp_path / "run/last.pth"), "neck.layers.0.conv.weight"
    assert code == 0 and "loss_coarse" in said
    assert result.state_dict.keys() == student.state_dict.keys()
    assert not torch.equal(result.state_dict[name], student.state_dict[name])
    assert len(result.training["distiller"]["connectors.coarse.conv_module.conv.weight"]) == 1280
