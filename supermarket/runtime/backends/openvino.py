"""OpenVINO, on the CPU."""

from functools import cache
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, INT8, Runner, require
from supermarket.support.imports import standing_in

_HINTS = {FLOAT32: "f32", FLOAT16: "f16", BFLOAT16: "bf16", INT8: "f32"}
# A model compiled for one shape is faster, and a camera gives only one. Further shapes share a model.
_MAX_FIXED_SHAPES = 2


class OpenVinoRunner(Runner):
    """Runs a bundle's ``.xml`` and ``.bin`` files, with the normalisation compiled into the model."""

    name = "openvino"
    converter = "supermarket.deploy.backends.openvino:OpenVinoConverter"

    @classmethod
    @override
    def library(cls) -> Any:
        # Importing OpenVINO reports usage, unless its telemetry package cannot be imported.
        with standing_in("openvino_telemetry", None):
            return require("openvino", "openvino")

    @classmethod
    @cache
    def core(cls) -> Any:
        """Return the ``openvino.Core`` that all runners share."""
        return cls.library().Core()

    @classmethod
    @override
    def precisions(cls, device: str) -> tuple[str, ...]:
        capabilities = cls.core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precisions = [FLOAT32]
        if "FP16" in capabilities:
            precisions.append(FLOAT16)
        if "BF16" in capabilities:
            precisions.append(BFLOAT16)
        return tuple(precisions)

    @override
    def load(self) -> None:
        # By the shape of the pixels, with `None` for any shape. Each is compiled when it is first needed.
        self.requests: dict[tuple[int, ...] | None, Any] = {}

    def _compiled(self, shape: tuple[int, ...] | None) -> Any:
        """Return an inference request for RGB bytes of this shape, or of any shape for ``None``."""
        openvino = self.library()
        bundle = self.bundle
        planes = openvino.Layout("NCHW")
        interleaved = openvino.Layout("NHWC")
        model = self.core().read_model(bundle.path("model"), bundle.path("weights"))
        if shape:
            batch, height, width, channels = shape
            model.reshape([batch, channels, height, width])
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(interleaved)
        steps.input().model().set_layout(planes)
        conversion = steps.input().preprocess().convert_element_type(openvino.Type.f32)
        conversion.mean(list(bundle.mean)).scale(list(bundle.std))
        self.feature_maps = [name for name in bundle.outputs if len(model.output(name).get_partial_shape()) == 4]
        for name in self.feature_maps:  # These are left in the layout that OpenVINO computes in.
            steps.output(name).model().set_layout(planes)
            steps.output(name).tensor().set_layout(interleaved)
        settings = {
            "INFERENCE_PRECISION_HINT": _HINTS[self.precision],
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # Other runners, and the decoding of photos, share the cores.
        }
        return self.core().compile_model(steps.build(), "CPU", settings).create_infer_request()

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        has_own_model = pixels.shape in self.requests or len(self.requests) < _MAX_FIXED_SHAPES
        shape = pixels.shape if has_own_model else None
        if shape not in self.requests:
            self.requests[shape] = self._compiled(shape)
        outputs = self.requests[shape].infer({0: pixels}, share_inputs=True)
        channels_first = {name: outputs[name].transpose(0, 3, 1, 2) for name in self.feature_maps}
        return [channels_first.get(name, outputs[name]) for name in self.bundle.outputs]
