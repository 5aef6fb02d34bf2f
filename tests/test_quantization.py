"""The INT8 simulation, against integer arithmetic, and its calibration."""

import shutil
from pathlib import Path

import pytest
import torch
from support import NANO, random_checkpoint
from torch import nn

from supermarket.compression.rewriting import build_stage, calibrated
from supermarket.engine.checkpoints.loading import build_model, read_checkpoint
from supermarket.errors import UserError
from supermarket.formats.sample_photos import sample_photos
from supermarket.models.layers.blocks import Conv
from supermarket.models.utils.folding import fold_norms
from supermarket.models.utils.int8 import Int8Simulation

HERE = Path("test")


def simulated_layer(per_channel, scale):
    torch.manual_seed(0)
    layer = Conv(8, 6, 3, activation="ReLU").eval()
    layer.norm.weight.data, layer.norm.bias.data = torch.randn(6), torch.randn(6)
    layer.norm.running_mean, layer.norm.running_var = torch.randn(6), torch.rand(6) + 0.1
    layer.int8 = Int8Simulation(layer, {"conv": (0, "norm")}, per_channel)
    layer.int8.log_scales.data.fill_(scale).log_()
    return layer


@pytest.mark.parametrize("per_channel", [True, False])
@torch.no_grad()
def test_the_simulation_is_integer_arithmetic_on_folded_weights(per_channel):
    layer, x = simulated_layer(per_channel, 0.02), 1.5 * torch.randn(2, 8, 7, 5)
    norm = layer.norm
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight, bias = layer.conv.weight * gain.view(-1, 1, 1, 1), norm.bias - gain * norm.running_mean
    steps = (weight.abs().amax((1, 2, 3)) if per_channel else weight.abs().max().expand(6)) / 127
    integers = ((x / 0.02).round().clamp(-127, 127).long(), (weight / steps.view(-1, 1, 1, 1)).round().long())
    expected = (nn.functional.conv2d(*integers, padding=1) * 0.02 * steps.view(-1, 1, 1) + bias.view(-1, 1, 1)).relu()
    assert integers[0].max() == 127
    torch.testing.assert_close(layer(x), expected, atol=1e-5, rtol=1e-5)
    fold_norms(layer)
    torch.testing.assert_close(layer(x), expected, atol=1e-5, rtol=1e-5)


def test_gradients_equal_those_of_pytorchs_learnable_fake_quantization():
    layer, x = simulated_layer(True, 0.02), (1.5 * torch.randn(2, 8, 7, 5)).requires_grad_()
    ours = torch.autograd.grad(layer.conv(x).square().sum(), [x, layer.int8.log_scales])
    scale = torch.tensor([0.02], requires_grad=True)
    rounded = torch._fake_quantize_learnable_per_tensor_affine(x, scale, torch.zeros(1), -127, 127, 1.0)
    result = nn.functional.conv2d(rounded, layer.conv.rounded_weight(), padding=1)
    by_input, by_scale = torch.autograd.grad(result.square().sum(), [x, scale])
    torch.testing.assert_close(ours, (by_input, by_scale * 0.02), atol=1e-4, rtol=1e-3)


def test_scales_come_from_the_inputs_and_are_shared_where_tensors_meet():
    original, images = random_checkpoint(NANO), torch.rand(1, 3, 64, 64) / 2
    settings = {
        "type": "Int8Quantization",
        "observer": {"type": "MinMaxObserver"},
        "float_layers": ["bbox_head", "*.9.m*"],
    }
    model = build_model(build_stage(settings, original, HERE).rewrite(original, [images]), HERE)
    scales = model.int8.input_scales()
    assert scales["backbone.layers.0.conv.conv"] == pytest.approx(images.max().item() / 127)
    # P3 feeds the next stage, and is joined with the upsampled lateral, which is joined again on the way back.
    assert len({scales[name] for name in ("backbone.layers.5.conv", "neck.layers.7.bypass.conv")}) == 1
    assert scales["neck.layers.10.reduce.conv"] == scales["backbone.layers.5.conv"] != scales["backbone.layers.3.conv"]
    floats = {name for name, layer in model.named_modules() if type(layer) is nn.Conv2d}
    assert floats == {"backbone.layers.9.merge.conv", *(f"bbox_head.convs.{level}" for level in range(3))}


def test_calibration_never_sees_a_validation_photo(trained, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "data")
    checkpoint = read_checkpoint(trained / "best.pth")
    for photo in (data / "images/val").iterdir():
        photo.write_bytes(b"")
    scales = [calibrated(checkpoint, HERE, str(path), 4).state_dict["int8.log_scales"] for path in (blocks, data)]
    assert torch.equal(*scales)
    assert {photo.parent.name for photo in sample_photos(str(data / "images"), 99, training_only=True)} == {"train"}


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({"type": "ChannelPruning", "flops": 0.5}, "Prune it before quantizing"),
        ({"type": "FineTuning", "activation": "ReLU"}, "Change its activation before quantizing"),
        ({"type": "Int8Quantization", "float_layers": ["bbox_haed.convs.0"]}, "Did you mean 'bbox_head.convs.0'"),
    ],
)
def test_what_cannot_be_done_to_a_quantized_model_is_named(compressed, stage, cause):
    checkpoint = read_checkpoint(compressed / "best.pth")
    with pytest.raises(UserError, match=cause):
        build_stage(stage, checkpoint, HERE).rewrite(checkpoint, [])
