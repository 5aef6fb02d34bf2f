import math

import numpy as np
import pytest
import torch
import torchvision
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from support import NANO

from supermarket.engine import load_config
from supermarket.errors import UserError
from supermarket.models import AnchorAssigner, BCELoss, CIoULoss, EIoULoss, FocalLoss
from supermarket.models.heads.anchors import COCO_ANCHORS, best_possible_recall, cluster_anchors
from supermarket.models.heads.yolov5 import decode_boxes
from supermarket.models.layers import blocks as layers
from supermarket.registry import MODELS


def build(config=NANO, **options):
    config = load_config(config)
    config.merge_from_dict({"model.bbox_head.num_classes": 80, **options})
    with DefaultScope.overwrite_default_scope("supermarket"):
        return MODELS.build(config.model)


# As ultralytics/yolov5 prints them for v6.0 and later, before BatchNorm is folded.
@pytest.mark.parametrize(
    ("size", "count"),
    [("n", 1_872_157), ("s", 7_235_389), ("m", 21_190_557), ("l", 46_563_709), ("x", 86_749_405)],
)
def test_parameter_counts_are_the_published_ones(size, count):
    from mmdet.models import BaseDetector

    model = build(f"configs/yolov5{size}_supermarket.py")
    assert sum(parameter.numel() for parameter in model.parameters()) == count
    assert isinstance(model, BaseDetector) and isinstance(model.backbone.layers[0], layers.Focus)
    assert [output.shape[1:] for output in model(torch.zeros(1, 3, 64, 96))] == [(255, 8, 12), (255, 4, 6), (255, 2, 3)]


@pytest.mark.parametrize("name", ["SiLU", "ReLU", "HardSwish"])
def test_the_activation_reaches_every_layer(name):
    convs = [module for module in build(**{"model.activation": name}).modules() if isinstance(module, layers.Conv)]
    assert {type(conv.activation).__name__.lower() for conv in convs} == {name.lower()}


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("model.activation", "Swish", "SiLU, ReLU or HardSwish"),
        ("model.backbone.layers.2.type", "os.system", "unknown layer 'os.system'"),
        ("model.neck.layers.2.inputs", ["previous", "p4"], "Did you mean 'P4'"),
        ("model.bbox_head.anchors", [[[1, 2]]], "each of 3 levels"),
        ("model.bbox_head.num_classes", None, "prepare_config"),
    ],
)
def test_mistakes_in_the_model_are_named(option, value, cause):
    with pytest.raises(UserError, match=cause):
        build(**{option: value})


def test_focus_equals_a_strided_convolution():
    focus, image, kernel = layers.Focus(3, 8), torch.randn(2, 3, 16, 20), torch.randn(8, 3, 6, 6)
    focus.conv.conv.weight.data = layers.Focus.kernel_from_strided(kernel)
    focus.conv.norm = focus.conv.activation = torch.nn.Identity()
    torch.testing.assert_close(focus(image), torch.conv2d(image, kernel, stride=2, padding=2), atol=1e-4, rtol=1e-4)
    assert torch.equal(layers.Focus.kernel_to_strided(focus.conv.conv.weight), kernel)


def test_sppf_equals_spp():
    spp, sppf, features = layers.SPP(8, 8), layers.SPPF(8, 8), torch.randn(2, 8, 15, 17)
    sppf.load_state_dict(spp.state_dict())
    torch.testing.assert_close(sppf(features), spp(features))


def test_ciou_equals_torchvisions():
    torch.manual_seed(0)
    corners = torch.rand(2, 50, 2) * 40
    pred, target = torch.cat([corners, corners + 1 + torch.rand(2, 50, 2) * 40], dim=2)
    torch.testing.assert_close(CIoULoss()(pred, target), torchvision.ops.complete_box_iou_loss(pred, target, "mean"))


def test_eiou_by_hand():
    # IoU 2/12; centres 2 apart squared in a 4x4 enclosure; widths differ by 2 and heights by 1.
    loss = EIoULoss(loss_weight=2)(torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[2.0, 1, 4, 4]]))
    assert loss.item() == pytest.approx(2 * (1 - 2 / 12 + (1 + 1.5**2) / 32 + 4 / 16 + 1 / 16))


def test_focal_equals_torchvisions_and_bce_is_by_hand():
    torch.manual_seed(0)
    logits, targets = torch.randn(40, 3) * 3, torch.rand(40, 3)
    expected = torchvision.ops.sigmoid_focal_loss(logits, targets, alpha=0.3, gamma=2, reduction="mean")
    torch.testing.assert_close(FocalLoss(gamma=2, alpha=0.3)(logits, targets), expected)
    loss = BCELoss()(torch.tensor([0, math.log(3)]), torch.tensor([1, 0.0]), torch.tensor([1, 2.0]), avg_factor=5)
    assert loss.item() == pytest.approx((math.log(2) + 2 * math.log(4)) / 5)


@pytest.mark.parametrize(
    ("centre", "cells"),
    [
        ((18, 30), {(2, 3), (1, 3), (2, 4)}),
        ((22, 26), {(2, 3), (3, 3), (2, 2)}),
        ((1, 63), {(0, 7)}),
        ((20, 26), {(2, 3), (2, 2)}),
    ],
)
def test_a_box_goes_to_its_cell_and_the_nearest_straight_neighbours(centre, cells):
    box = torch.tensor([[centre[0] - 5.0, centre[1] - 5, centre[0] + 5, centre[1] + 5]])
    assignment = AnchorAssigner()(box, torch.tensor([[[10.0, 10]]]), [8], (64, 64))
    assert sorted(map(tuple, assignment.cell_xy.tolist())) == sorted(cells)


@pytest.mark.parametrize(("anchor_t", "anchors"), [(2, {0}), (4, {0, 1}), (6, {0, 1, 2})])
def test_width_and_height_must_each_be_within_anchor_t(anchor_t, anchors):
    anchors_wh = torch.tensor([[[25.0, 15], [70, 6], [20, 100], [3, 20]]])
    assignment = AnchorAssigner(anchor_t)(torch.tensor([[0.0, 0, 20, 20]]), anchors_wh, [8], (64, 64))
    assert set(assignment.anchor.tolist()) == anchors


def test_the_heads_loss_by_hand():
    anchors = [[[16, 16]], [[200, 200]], [[300, 300]]]
    weights = {f"model.bbox_head.loss_{part}.loss_weight": 1 for part in ("bbox", "obj", "cls")}
    head = build(**{"model.bbox_head.anchors": anchors, "model.bbox_head.num_classes": 2}, **weights).bbox_head
    outputs = [torch.zeros(1, 7, 64 // stride, 64 // stride, requires_grad=True) for stride in (8, 16, 32)]
    # Centred in cell (2, 3) of the first level, so that is the one positive. It predicts 16x16 for this 16x8.
    losses = head.loss(outputs, torch.tensor([[0, 1, 12.0, 24, 28, 32]]))
    assert losses["loss_bbox"].item() == pytest.approx(1 - 0.5 + 8**2 / 16**2)
    assert losses["loss_cls"].item() == pytest.approx(2 * math.log(2))
    assert losses["loss_obj"].item() == pytest.approx(16 * (4 + 1 + 0.4) * math.log(2))

    losses["loss_obj"].backward()
    # Its objectness already equals the IoU, which is a constant: nothing flows into it or into the box.
    assert outputs[0].grad[0, :, 3, 2].abs().max() < 1e-6
    assert [output.grad[0, 4].sum().item() for output in outputs] == pytest.approx([16 * 4 / 2 - 0.5, 8, 3.2])


def test_a_batch_of_backgrounds_trains_objectness_alone():
    model = build()
    losses = model.loss(torch.rand(2, 3, 64, 64), torch.zeros(0, 6))
    sum(losses.values()).backward()
    assert losses["loss_bbox"] == losses["loss_cls"] == 0 < losses["loss_obj"]
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_mmdet_data_samples_give_the_same_loss():
    from mmdet.structures import DetDataSample

    model, images = build(), torch.rand(2, 3, 64, 64)
    table = torch.tensor([[0, 5, 3.0, 4, 30, 40], [1, 7, 20, 10, 60, 31]])
    samples = [DetDataSample(gt_instances=InstanceData(bboxes=row[None, 2:], labels=row[1:2].long())) for row in table]
    assert model(images, samples, mode="loss") == model(images, table, mode="loss")


def test_the_losss_decoding_equals_the_shared_one():
    head = build(**{"model.bbox_head.num_classes": 1}).bbox_head
    outputs = [torch.randn(1, 18, 64 // stride, 96 // stride) for stride in head.strides]
    expected = [
        decode_boxes(output[0, 6 * anchor :, y, x][None, :4], torch.tensor([x, y]), head.anchors[level, anchor], stride)
        for level, (output, stride) in enumerate(zip(outputs, head.strides, strict=True))
        for y, x, anchor in np.ndindex(*output.shape[2:], 3)
    ]
    np.testing.assert_allclose(head.candidates(outputs, min_score=0)[0].boxes, torch.cat(expected), atol=1e-3)


def test_clustering_finds_anchors_for_rare_thin_packs():
    random = np.random.default_rng(0)
    sizes = np.array([[40, 60]] * 2000 + [[300, 8]] * 60 + [[3, 3]] * 40) * random.uniform(0.9, 1.1, (2100, 2))
    assert best_possible_recall(sizes, np.array(COCO_ANCHORS), 4) == pytest.approx(2000 / 2100, abs=0.01)
    anchors = cluster_anchors(sizes, 3, 3)
    assert best_possible_recall(sizes, anchors, 2) == 1
    assert (np.diff(anchors.prod(axis=2).ravel()) >= 0).all()
    assert cluster_anchors(np.array([[20.0, 20]]), 3, 3) == pytest.approx(np.full((3, 3, 2), 20), abs=1)


def test_mmcv_operators_work_or_say_why_not():
    from mmcv.ops import nms, roi_align

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    assert nms(boxes, torch.tensor([0.5, 0.9, 0.1]), 0.5)[1].tolist() == [1, 2]
    with pytest.raises(NotImplementedError, match="roi_align_forward"):
        roi_align(torch.zeros(1, 1, 4, 4), torch.zeros(1, 5), 2)
