"""Writes files with the structure of ultralytics/yolov5's, from a small network written here for the purpose."""

import sys
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.nn.functional import max_pool2d


class Conv(nn.Module):
    def __init__(self, inputs, outputs, kernel=1, stride=1, padding=None):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding or kernel // 2, bias=False)
        self.bn, self.act = nn.BatchNorm2d(outputs, eps=1e-3, momentum=1), nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Focus(nn.Module):
    def __init__(self, inputs, outputs, kernel):
        super().__init__()
        self.conv = Conv(4 * inputs, outputs, kernel)

    def forward(self, x):
        # Channels ordered by column, then row, then colour.
        blocks = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
        return self.conv(blocks.permute(0, 5, 3, 1, 2, 4).flatten(1, 3))


class Bottleneck(nn.Module):
    def __init__(self, width, add):
        super().__init__()
        self.cv1, self.cv2, self.add = Conv(width, width), Conv(width, width, 3), add

    def forward(self, x):
        return self.cv2(self.cv1(x)) + x * self.add


class C3(nn.Module):
    def __init__(self, inputs, outputs, repeats, add=True):
        super().__init__()
        self.cv1, self.cv2, self.cv3 = Conv(inputs, outputs // 2), Conv(inputs, outputs // 2), Conv(outputs, outputs)
        self.m = nn.Sequential(*(Bottleneck(outputs // 2, add) for _ in range(repeats)))

    def forward(self, x):
        return self.cv3(torch.cat([self.m(self.cv1(x)), self.cv2(x)], 1))


class SPP(nn.Module):
    def __init__(self, inputs, outputs, sizes):
        super().__init__()
        self.cv1, self.cv2, self.sizes = Conv(inputs, inputs // 2), Conv(2 * inputs, outputs), sizes

    def forward(self, x):
        return self.cv2(torch.cat([max_pool2d(self.cv1(x), size, 1, size // 2) for size in (1, *self.sizes)], 1))


class Concat(nn.Module):
    pass


class Detect(nn.Module):
    pass


class Model(nn.Module):
    def forward(self, image):
        x = [image]
        for index, layer in enumerate(self.model[:-1]):
            x.append(torch.cat([x[-1], x[6]], 1) if index == 9 else layer(x[-1]))
        return [conv(x[row + 1]) for conv, row in zip(self.model[-1].m, (3, 10, 7), strict=True)]


ANCHORS = [[[8, 12], [16, 16]], [[32, 24], [40, 56]], [[96, 64], [128, 160]]]


def write_yolov5_file(path, stem, names):
    """Save a network of size n's multiples and an unusual layout, and return it in evaluation mode."""
    torch.manual_seed(0)
    model, head = Model(), Detect()
    head.m = nn.ModuleList(nn.Conv2d(width, 2 * (5 + len(names)), 1) for width in (32, 32, 64))
    model.stride, model.names = torch.tensor([8.0, 16, 32]), names
    head.register_buffer("anchors", torch.tensor(ANCHORS) / model.stride.view(3, 1, 1))
    rows = [
        (Focus(3, 16, 3), [-1, 1, "Focus", [64, 3]])
        if stem == "Focus"
        else (Conv(3, 16, 6, 2, 2), [-1, 1, "Conv", [64, 6, 2, 2]]),
        (Conv(16, 32, 3, 2), [-1, 1, "Conv", [128, 3, 2]]),
        (Conv(32, 32, 3, 2), [-1, 1, "Conv", [128, 3, 2]]),
        (C3(32, 32, 3), [-1, 9, "C3", [128]]),
        (Conv(32, 64, 3, 2), [-1, 1, "Conv", [256, 3, 2]]),
        (SPP(64, 64, (5, 9, 13)), [-1, 1, "SPP", [256, [5, 9, 13]]]),
        (Conv(64, 64, 3, 2), [-1, 1, "Conv", [256, 3, 2]]),
        (Conv(64, 64), [-1, 1, "Conv", [256, 1, 1]]),
        (nn.Upsample(scale_factor=2), [-1, 1, "nn.Upsample", ["None", 2, "nearest"]]),
        (Concat(), [[-1, 5], 1, "Concat", [1]]),
        (C3(128, 32, 1, False), [-1, 3, "C3", [128, False]]),
        (head, [[3, 10, 7], 1, "Detect", ["nc", "anchors"]]),
    ]
    model.model = nn.Sequential(*(layer for layer, _ in rows))
    plan = [row for _, row in rows]
    model.yaml = {"depth_multiple": 0.33, "width_multiple": 0.25, "backbone": plan[:7], "head": plan[7:]}
    model(torch.rand(4, 3, 64, 64))  # Gives BatchNorm real statistics.

    modules = {name: ModuleType(name) for name in ("models", "models.common", "models.yolo")}
    for kind in (Conv, Focus, Bottleneck, C3, SPP, Concat, Detect, Model):
        kind.__module__ = "models.yolo" if kind in (Detect, Model) else "models.common"
        setattr(modules[kind.__module__], kind.__name__, kind)
    with patch.dict(sys.modules, modules):
        torch.save({"model": model.half(), "ema": None, "best_fitness": np.array([0.5]), "opt": {"data": Path()}}, path)
    return model.float().eval()
