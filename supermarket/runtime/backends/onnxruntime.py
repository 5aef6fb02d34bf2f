"""ONNX Runtime, on the CPU or, with its GPU build, on CUDA."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.errors import UserError
from supermarket.runtime.backends.base import Runner, require
from supermarket.runtime.backends.devices import gpu_index
from supermarket.runtime.bundles.bundle import INPUT

logger = logging.getLogger(__name__)
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


class OnnxRuntimeRunner(Runner):
    """Runs a bundle's ONNX file. It also checks TensorRT's bundles on a machine without a GPU."""

    name = "onnxruntime"
    converter = "supermarket.deploy.backends.onnxruntime:OnnxRuntimeConverter"

    @classmethod
    @override
    def library(cls) -> Any:
        onnxruntime = require("onnxruntime", "onnxruntime")
        onnxruntime.disable_telemetry_events()
        return onnxruntime

    @classmethod
    @override
    def device_for(cls, wanted: str) -> str:
        if _CUDA not in cls.library().get_available_providers() or wanted == "cpu":
            return super().device_for(wanted)
        return _working_device(wanted)

    @override
    def load(self) -> None:
        options = self.library().SessionOptions()
        options.intra_op_num_threads = self.threads
        # Idle threads would otherwise spin on the cores that decode the next photo.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A TensorRT bundle has a file for each precision.
        role = self.precision if self.precision in self.bundle.files else "model"
        self.session = _session(self.bundle.path(role), options, self.device)

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self.session.run(list(self.bundle.outputs), {INPUT: self.normalised(pixels)})


def _session(model: Path, options: Any, device: str) -> Any:
    """Return a session that runs on ``device``, or raise. Left alone, ONNX Runtime would carry on with the CPU."""
    providers: list[Any] = [_CPU]
    if device != "cpu":
        # TF32, which is on by default, rounds the inputs of float32 convolutions to 10 bits.
        providers.insert(0, (_CUDA, {"device_id": gpu_index(device), "use_tf32": 0}))
    session = OnnxRuntimeRunner.library().InferenceSession(model.read_bytes(), options, providers, enable_fallback=0)
    if device != "cpu" and _CUDA not in session.get_providers():
        raise RuntimeError("its CUDA provider does not load. Install the CUDA and cuDNN releases that it was built for")
    return session


@cache
def _working_device(wanted: str) -> str:
    """Return the ``wanted`` GPU if it works. If not, ``auto`` gives the CPU, and a named GPU raises a ``UserError``.

    The GPU build lists CUDA even where it has no GPU, driver or libraries, so only starting a session tells.
    """
    from onnxruntime.datasets import get_example

    device = f"cuda:{gpu_index(wanted)}"
    try:
        _session(Path(get_example("sigmoid.onnx")), None, device)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        fault = f"ONNX Runtime cannot use {device}: {cause}."
        if wanted != "auto":
            raise UserError(f"{fault} To run without the GPU, pass --device cpu.") from error
        logger.warning("%s It runs on the CPU.", fault)
        return "cpu"
    return device
