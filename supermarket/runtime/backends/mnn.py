"""MNN, on the CPU. ``MNN.tools`` is never imported: it installs a logging package and contacts its service."""

from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.runtime.backends.base import FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import has_arm_float16
from supermarket.runtime.bundles.bundle import INPUT


class MnnRunner(Runner):
    """Runs a bundle's ``.mnn`` file in an MNN session, which is resized when the input's shape changes."""

    name = "mnn"
    converter = "supermarket.deploy.backends.mnn:MnnConverter"

    @classmethod
    @override
    def library(cls) -> Any:
        return require("MNN", "mnn")

    @classmethod
    @override
    def version(cls) -> str:
        return cls.library().version()

    @classmethod
    @override
    def precisions(cls, device: str) -> tuple[str, ...]:
        return (FLOAT32, FLOAT16) if has_arm_float16() else (FLOAT32,)

    @override
    def load(self) -> None:
        # Unlike its module interface, MNN's session lets other Python threads run.
        self.mnn = self.library()
        self.interpreter = self.mnn.Interpreter(str(self.bundle.path("model")))
        settings: dict[str, Any] = {"numThread": self.threads}
        if self.precision == FLOAT16:
            settings["precision"] = "low"
        self.session = self.interpreter.createSession(settings)
        self.shape: tuple[int, ...] = ()

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        planes = self.normalised(pixels)
        interpreter = self.interpreter
        image = interpreter.getSessionInput(self.session, INPUT)
        if planes.shape != self.shape:
            self.shape = planes.shape
            interpreter.resizeTensor(image, planes.shape)
            interpreter.resizeSession(self.session)
        image.copyFrom(self._on_host(planes))
        error_code = interpreter.runSession(self.session)
        if error_code:
            raise RuntimeError(f"it fails on an input of shape {planes.shape}")
        return [self._read(interpreter.getSessionOutput(self.session, name)) for name in self.bundle.outputs]

    def _on_host(self, values: np.ndarray) -> Any:
        """Return an MNN tensor of these float32 values, with channels first."""
        return self.mnn.Tensor(values.shape, self.mnn.Halide_Type_Float, values, self.mnn.Tensor_DimensionType_Caffe)

    def _read(self, output: Any) -> np.ndarray:
        """Return a copy of a session's output, which MNN may hold in a layout of its own."""
        plain = self._on_host(np.empty(output.getShape(), np.float32))
        output.copyToHostTensor(plain)
        return np.array(plain.getNumpyData())
