"""ONNX Runtime, on the CPU or, with its GPU build, on CUDA."""

from typing import Any

import numpy as np

from supermarket.runtime.backends.base import Runner, require
from supermarket.runtime.bundle import INPUT
from supermarket.runtime.devices import gpu_index

_CUDA = "CUDAExecutionProvider"


class OnnxRuntimeRunner(Runner):
    @classmethod
    def library(cls) -> Any:
        onnxruntime = require("onnxruntime", "onnxruntime")
        onnxruntime.disable_telemetry_events()
        return onnxruntime

    @classmethod
    def device_for(cls, wanted: str) -> str:
        if _CUDA not in cls.library().get_available_providers() or wanted == "cpu":
            return super().device_for(wanted)
        return f"cuda:{gpu_index(wanted)}"

    def load(self) -> None:
        options = self.library().SessionOptions()
        options.intra_op_num_threads = self.threads
        # Idle threads would otherwise spin on the cores that decode the next photo.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        gpu = [] if self.device == "cpu" else [(_CUDA, {"device_id": gpu_index(self.device)})]
        model = self.bundle.path(self.precision if self.precision in self.bundle.files else "model")
        self.session = self.library().InferenceSession(model.read_bytes(), options, [*gpu, "CPUExecutionProvider"])

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self.session.run(list(self.bundle.outputs), {INPUT: self.normalised(pixels)})


RUNNER = OnnxRuntimeRunner
