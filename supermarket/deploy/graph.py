"""The part of a model that is exported, and its tracing under mmdeploy's rewriters."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from mmdeploy.utils import IR, Backend
from torch import Tensor, nn

import supermarket.deploy.rewriters  # noqa: F401
from supermarket.compat.rewriting import rewritten
from supermarket.compat.tf32 import without_tf32
from supermarket.deploy.graph_nms import graph_nms
from supermarket.models import Network
from supermarket.models.utils.folding import fold_norms
from supermarket.runtime.bundles.bundle import DETECTIONS, INPUT, Bundle
from supermarket.runtime.bundles.reference import raw_outputs

_OPSET = 17


class Graph(nn.Module):
    """From normalised float32 ``(batch, 3, height, width)`` images to the bundle's float32 outputs.

    Its weights are a copy of the network's, of type ``dtype``. ``rewriters`` says which of mmdeploy's apply.
    """

    def __init__(
        self, network: Network, bundle: Bundle, rewriters: Backend, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.bundle = bundle
        self.dtype = dtype
        # mmdeploy's rewriters of a library's layers for one back end call for its compiled plugins.
        self.rewriters = Backend.DEFAULT if network.rewriters else rewriters
        self.model: Any = copy.deepcopy(network)
        # The original's, whose constants stay in float32.
        self.decode_in_graph: Any = getattr(network, "decode_in_graph", None)
        fold_norms(self.model)
        if self.model.int8 is not None:  # Each back end has its own way to say this, which its converter adds.
            self.model.int8.rounds_inputs = False
        self.to(dtype).to(memory_format=torch.contiguous_format).eval().requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return a tensor for each of the bundle's ``outputs``."""
        if self.dtype == torch.float32:
            outputs = self.model.exported_outputs(images)
        else:
            outputs = tuple(output.float() for output in self.model.exported_outputs(images.to(self.dtype)))
        if DETECTIONS in self.bundle.outputs and self.bundle.box_filter:
            boxes, scores = self.decode_in_graph(outputs)
            return (*outputs, graph_nms(boxes, scores, self.bundle.box_filter, len(self.bundle.class_names)))
        return outputs

    def example(self, strides_wh: tuple[int, int] = (5, 3)) -> Tensor:
        """Return a blank input of the bundle's fixed size, or else one that is this many strides wide and high."""
        width, height = self.bundle.input_wh or (count * self.bundle.stride for count in strides_wh)
        return torch.zeros(1, 3, height, width)

    def save_torchscript(self, path: Path, stored_as: torch.dtype = torch.float32) -> nn.Module:
        """Trace the graph, write it with weights of type ``stored_as``, and return it."""
        settings = {"input_names": [INPUT], "dynamic_axes": {INPUT: self._open_axes(INPUT, rank=4)}}
        # A trace writes the TF32 switch into each convolution, where the device's own setting no longer reaches it.
        with rewritten(self, self.rewriters, IR.TORCHSCRIPT, self.model.rewriters, **settings) as model, without_tf32():
            traced = torch.jit.trace(model, (self.example(),), check_trace=False)
            with path.open("wb") as file:
                torch.jit.save(traced.to(stored_as), file)
        return traced

    def save_onnx(self, path: Path, simplify: bool = True) -> None:
        """Write the graph as checked ONNX, which with ``simplify`` has passed through onnxslim."""
        names = self.bundle.outputs
        settings: dict[str, Any] = {"input_names": [INPUT], "output_names": list(names), "opset_version": _OPSET}
        axes = {INPUT: self._open_axes(INPUT, rank=4)}
        with rewritten(self, self.rewriters, IR.ONNX, self.model.rewriters, dynamic_axes=axes, **settings) as model:
            outputs = model(self.example())
            axes = axes | {
                name: self._open_axes(name, output.ndim) for name, output in zip(names, outputs, strict=True)
            }
            torch.onnx.export(model, (self.example(),), str(path), dynamo=False, dynamic_axes=axes, **settings)
        if simplify:
            import onnxslim  # Slow to import.

            # Its symbolic shapes take longer than all the rest, and every back end infers its own.
            onnx.save(onnxslim.slim(onnx.load(path), no_shape_infer=True), path)
        onnx.checker.check_model(path, full_check=True)

    def _open_axes(self, name: str, rank: int) -> dict[int, str]:
        """The axes of an input or output whose length is not fixed. One of rank 3 is a list of rows for each image."""
        if name == DETECTIONS:
            return {0: "kept_boxes"}
        if self.bundle.input_wh:
            return {0: "batch"} if self.bundle.batch_size > 1 else {}
        if rank == 4:
            return {0: "batch", 2: f"{name}_height", 3: f"{name}_width"}
        if rank == 3:
            return {0: "batch", 1: "rows"}
        return {0: "batch"}


def torch_outputs(network: Network, bundle: Bundle, batches: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Return what PyTorch gives for the bundle's outputs, by name, for each batch of RGB bytes."""

    def outputs_for(pixels: np.ndarray) -> dict[str, np.ndarray]:
        outputs = network.exported_outputs(network.data_preprocessor.normalise(torch.from_numpy(pixels)))
        return raw_outputs(bundle, [output.numpy() for output in outputs])

    # Only a head that decodes its own boxes needs its rewriter. Anything else is checked against the model as it is.
    if not (bundle.decoder and bundle.decoder.decodes_in_graph) or network.rewriters is None:
        with torch.inference_mode():
            return [outputs_for(pixels) for pixels in batches]

    def joined_outputs_for(pixels: np.ndarray) -> dict[str, np.ndarray]:
        """Some rewriters take only one image, although the graph that is traced from them takes any number."""
        by_image = [outputs_for(image[None]) for image in pixels]
        return {name: np.concatenate([outputs[name] for outputs in by_image]) for name in by_image[0]}

    with rewritten(network, Backend.DEFAULT, IR.ONNX, network.rewriters):
        return [joined_outputs_for(pixels) for pixels in batches]
