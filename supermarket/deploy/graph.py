"""The part of a model that is exported, and its tracing by mmdeploy."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from mmdeploy.utils import IR, Backend
from torch import Tensor, nn

import supermarket.deploy.rewriters  # noqa: F401
from supermarket.compat.rewriting import rewritten
from supermarket.compat.tf32 import without_tf32
from supermarket.deploy.graph_nms import GraphNms
from supermarket.models import Segmentor, YOLOv5Detector
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime.bundles.bundle import DETECTIONS, INPUT, Bundle

_OPSET = 17


class Graph(nn.Module):
    """From normalised float32 images to the bundle's outputs. Its weights are a copy, of type ``dtype``."""

    def __init__(self, model: YOLOv5Detector | Segmentor, bundle: Bundle, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.bundle, self.dtype, self.model = bundle, dtype, copy.deepcopy(model)
        fold_norms(self.model)
        if self.model.int8 is not None:  # Each back end has its own way to say this, which its converter adds.
            self.model.int8.rounds_inputs = False
        self.to(dtype).to(memory_format=torch.contiguous_format).eval().requires_grad_(False)
        self.nms = GraphNms(bundle) if DETECTIONS in bundle.outputs else None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        is_float32 = self.dtype == torch.float32
        outputs = self.model.raw_outputs(images if is_float32 else images.to(self.dtype))
        outputs = outputs if is_float32 else tuple(output.float() for output in outputs)
        return outputs if self.nms is None else (*outputs, self.nms(outputs))

    def example(self, steps: Sequence[int] = (5, 3)) -> Tensor:
        """An input of the fixed size, or else of this many strides each way."""
        width, height = self.bundle.input_wh or (step * self.bundle.stride for step in steps)
        return torch.zeros(1, 3, height, width)

    @property
    def rewriters(self) -> Backend:
        """mmdeploy has no name for MNN, which takes the default rewriters."""
        return Backend.DEFAULT if self.bundle.backend == "mnn" else Backend.get(self.bundle.backend)

    def save_torchscript(self, path: Path, stored_as: torch.dtype = torch.float32) -> nn.Module:
        # A trace writes the TF32 switch into each convolution, where the device's own setting no longer reaches it.
        with rewritten(self, self.rewriters, IR.TORCHSCRIPT) as model, without_tf32():
            traced = torch.jit.trace(model, (self.example(),), check_trace=False)
            with path.open("wb") as file:
                torch.jit.save(traced.to(stored_as), file)
        return traced

    def save_onnx(self, path: Path, simplify: bool = True) -> None:
        settings: dict[str, Any] = {"input_names": [INPUT], "output_names": list(self.bundle.outputs)}
        settings |= {"opset_version": _OPSET, "dynamic_axes": self._dynamic_axes()}
        with rewritten(self, self.rewriters, IR.ONNX, **settings) as model:
            torch.onnx.export(model, (self.example(),), str(path), dynamo=False, **settings)
        if simplify:
            import onnxslim  # Slow to import.

            # Its symbolic shapes take longer than all the rest, and every back end infers its own.
            onnx.save(onnxslim.slim(onnx.load(path), no_shape_infer=True), path)
        onnx.checker.check_model(path, full_check=True)

    def _dynamic_axes(self) -> dict[str, Any]:
        bundle = self.bundle
        batch = {0: "batch"} if bundle.batch_size > 1 or not bundle.input_wh else {}
        axes = {}
        for name in (INPUT, *bundle.outputs):
            sides = {} if bundle.input_wh else {2: f"{name}_height", 3: f"{name}_width"}
            axes[name] = {0: "boxes"} if name == DETECTIONS else batch | sides
        return axes
