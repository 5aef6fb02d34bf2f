"""OpenVINO, on the CPU."""

from functools import cache
from typing import Any

import numpy as np

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, INT8, Runner, require
from supermarket.support.imports import standing_in

_HINTS = {FLOAT32: "f32", FLOAT16: "f16", BFLOAT16: "bf16", INT8: "f32"}
# A model compiled for one shape is faster, and a camera gives only one. Further shapes share a model.
_FIXED_SHAPES = 2


class OpenVinoRunner(Runner):
    name = "openvino"
    converter = "supermarket.deploy.backends.openvino:OpenVinoConverter"

    @classmethod
    def library(cls) -> Any:
        # Importing OpenVINO reports usage, unless its telemetry package cannot be imported.
        with standing_in("openvino_telemetry", None):
            return require("openvino", "openvino")

    @classmethod
    @cache
    def core(cls) -> Any:
        return cls.library().Core()

    @classmethod
    def precisions(cls, device: str) -> tuple[str, ...]:
        able = cls.core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return (FLOAT32, *[FLOAT16] * ("FP16" in able), *[BFLOAT16] * ("BF16" in able))

    def load(self) -> None:
        self.requests: dict[tuple[int, ...] | None, Any] = {}

    def _compiled(self, shape: tuple[int, ...] | None) -> Any:
        """For one shape of pixels, or for any."""
        openvino, bundle = self.library(), self.bundle
        planes, interleaved = openvino.Layout("NCHW"), openvino.Layout("NHWC")
        model = self.core().read_model(bundle.path("model"), bundle.path("weights"))
        if shape:
            model.reshape([shape[0], 3, *shape[1:3]])
        steps = openvino.preprocess.PrePostProcessor(model)
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(interleaved)
        steps.input().model().set_layout(planes)
        conversion = steps.input().preprocess().convert_element_type(openvino.Type.f32)
        conversion.mean(list(bundle.mean)).scale(list(bundle.std))
        self.feature_maps = [name for name in bundle.outputs if len(model.output(name).get_partial_shape()) == 4]
        for output in map(steps.output, self.feature_maps):  # The layout that it computes in.
            output.model().set_layout(planes)
            output.tensor().set_layout(interleaved)
        settings = {
            "INFERENCE_PRECISION_HINT": _HINTS[self.precision],
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # Other runners, and the decoding of photos, share the cores.
        }
        return self.core().compile_model(steps.build(), "CPU", settings).create_infer_request()

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        shape = pixels.shape if pixels.shape in self.requests or len(self.requests) < _FIXED_SHAPES else None
        if shape not in self.requests:
            self.requests[shape] = self._compiled(shape)
        outputs = self.requests[shape].infer({0: pixels}, share_inputs=True)
        channels_first = {name: outputs[name].transpose(0, 3, 1, 2) for name in self.feature_maps}
        return [channels_first.get(name, outputs[name]) for name in self.bundle.outputs]
