"""Sparsity training, pruning and the swap of activations."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import FCN, NANO, UNET, random_checkpoint, tiny_options
from torch import nn

from supermarket.compression.rewriting import build_stage
from supermarket.engine import train
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.errors import UserError

HERE = Path("test")
IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def stage_for(checkpoint, kind="ChannelPruning", **settings):
    return build_stage({"type": kind, **settings}, checkpoint, HERE)


def multiply_adds(model):
    counts = []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.register_forward_hook(
                lambda layer, given, result: counts.append(
                    layer.weight.numel() * (given[0] if layer.transposed else result)[0, 0].numel()
                )
            )
    model.raw_outputs(IMAGES)
    return sum(counts)


def norms_of(model):
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (NANO, {}),
        (NANO, {"model.backbone": {"_delete_": True, "type": "mmdet.MobileNetV2", "out_indices": (2, 4, 6)}}),
        (UNET, {}),
        ("configs/unet_classic_supermarket.py", {}),
        (FCN, {}),
        (FCN, {"model.decode_head.upsample": "transposed"}),
    ],
)
@torch.no_grad()
def test_a_pruned_network_equals_its_masked_original(tmp_path, config, options):
    original = random_checkpoint(config, **options)
    stage_for(original, flops=0.5).rewrite(original, []).save(tmp_path / "pruned.pth")
    pruned, masked = build_model(read_checkpoint(tmp_path / "pruned.pth"), HERE), build_model(original, HERE)
    for name, norm in norms_of(masked).items():
        kept = norms_of(pruned)[name].weight
        assert len(kept) == len(norm.weight) or (len(kept) % 8 == 0 and len(kept) >= 16)
        removed = ~torch.isin(norm.weight, kept)
        norm.weight[removed] = norm.bias[removed] = 0
    torch.testing.assert_close(pruned.raw_outputs(IMAGES), masked.raw_outputs(IMAGES), atol=1e-5, rtol=0)
    assert 0.45 < multiply_adds(pruned) / multiply_adds(masked) <= 0.5


def test_the_smallest_scales_go_first_and_a_second_pruning_goes_on_from_there(tmp_path):
    original, name = random_checkpoint(NANO), "backbone.layers.5.norm.weight"
    once = stage_for(original, flops=0.7).rewrite(original, [])
    twice = stage_for(once, flops=0.7).rewrite(once, [])
    ranked = original.state_dict[name].abs().sort(descending=True).values
    kept = [checkpoint.state_dict[name].abs().sort(descending=True).values for checkpoint in (once, twice)]
    assert len(ranked) > len(kept[0]) > len(kept[1])
    assert all(torch.equal(scales, ranked[: len(scales)]) for scales in kept)
    assert multiply_adds(build_model(twice, HERE)) <= 0.49 * multiply_adds(build_model(original, HERE))


def test_a_target_out_of_reach_says_what_is_within_it():
    original = random_checkpoint(NANO)
    with pytest.raises(UserError, match=r"narrowest, 0\.\d\d of the work is left"):
        stage_for(original, flops=0.02).rewrite(original, [])


@pytest.mark.parametrize("mixed", [False, True])
def test_the_penalty_adds_its_sign_to_each_scales_gradient_under_loss_scaling(mixed):
    original, gradients = random_checkpoint(NANO, with_losses=True), []
    for penalty in (0, 0.25):
        stage = stage_for(original, "SparsityTraining", penalty=penalty).train()
        scaler, optimizer = torch.amp.GradScaler("cpu", enabled=mixed), torch.optim.SGD(stage.parameters(), lr=0)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            losses = stage(IMAGES, torch.tensor([[0, 1, 10, 10, 40, 50.0]]), mode="loss")
        scaler.scale(stage.parse_losses(losses)[0]).backward()
        scaler.unscale_(optimizer)
        gradients.append({name: value.grad for name, value in stage.architecture.named_parameters()})
    for name, plain in gradients[0].items():
        expected = 0.25 * original.state_dict[name].sign() * name.endswith("norm.weight")
        torch.testing.assert_close(gradients[1][name] - plain, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("config", [NANO, UNET])
def test_a_swap_reaches_every_layer_of_ours(config):
    original = random_checkpoint(config)
    swapped = build_model(stage_for(original, "FineTuning", activation="HardSwish").rewrite(original, []), HERE)
    kinds = {type(layer) for name, layer in swapped.named_modules() if name.endswith(".activation")}
    assert kinds == {nn.Hardswish}


def test_training_from_compressed_weights_keeps_their_layers_and_takes_other_classes(compressed, blocks, tmp_path):
    options = tiny_options(blocks, tmp_path, 1, weights=compressed / "best.pth", class_names=["绿茶", "red"])
    start, end = (read_checkpoint(run / "best.pth") for run in (compressed, train(NANO, options)))
    assert (end.model["pruned_widths"], end.model["activation"]) == (start.model["pruned_widths"], "HardSwish")
    assert len(end.state_dict["bbox_head.convs.0.bias"]) == 21 and not end.model["int8"]
    assert "348 of 348 tensors" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("model", [{"pruned_widths": {"neck.nowhere": [8, 8]}}, {"type": "FineTuning"}])
def test_a_description_that_does_not_fit_is_refused(tmp_path, model):
    original = random_checkpoint(NANO)
    replace(original, model=original.model | model).save(tmp_path / "odd.pth")
    with pytest.raises(UserError, match=r"odd\.pth"):
        build_model(read_checkpoint(tmp_path / "odd.pth"), tmp_path / "odd.pth")
