"""OpenVINO, on the CPU."""

import sys
from functools import cache
from typing import Any

import numpy as np

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, Runner, require

_HINTS = {FLOAT32: "f32", FLOAT16: "f16", BFLOAT16: "bf16"}


class OpenVinoRunner(Runner):
    @classmethod
    def library(cls) -> Any:
        # Importing OpenVINO reports usage, unless its telemetry package cannot be imported.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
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
        openvino = self.library()
        steps = openvino.preprocess.PrePostProcessor(
            self.core().read_model(self.bundle.path("model"), self.bundle.path("weights"))
        )
        steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        conversion = steps.input().preprocess().convert_element_type(openvino.Type.f32)
        conversion.mean(list(self.bundle.mean)).scale(list(self.bundle.std))
        settings = {
            "INFERENCE_PRECISION_HINT": _HINTS[self.precision],
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_CPU_PINNING": False,  # Runners side by side would all be pinned to the first core.
        }
        self.request = self.core().compile_model(steps.build(), "CPU", settings).create_infer_request()

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        outputs = self.request.infer([pixels], share_inputs=True)
        return [outputs[name] for name in self.bundle.outputs]


RUNNER = OpenVinoRunner
