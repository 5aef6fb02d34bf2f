"""MNN, on the CPU. ``MNN.tools`` is never imported: it installs a logging package and contacts its service."""

from typing import Any

import numpy as np

from supermarket.runtime.backends.base import FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import cpu_features
from supermarket.runtime.bundles.bundle import INPUT


class MnnRunner(Runner):
    name = "mnn"
    converter = "supermarket.deploy.backends.mnn:MnnConverter"

    @classmethod
    def library(cls) -> Any:
        return require("MNN", "mnn")

    @classmethod
    def version(cls) -> str:
        return cls.library().version()

    @classmethod
    def precisions(cls, device: str) -> tuple[str, ...]:
        return (FLOAT32, *[FLOAT16] * ("asimdhp" in cpu_features()))

    def load(self) -> None:
        # Unlike its module interface, MNN's session lets other Python threads run.
        self.mnn = self.library()
        self.interpreter = self.mnn.Interpreter(str(self.bundle.path("model")))
        low = {"precision": "low"} if self.precision == FLOAT16 else {}
        self.session = self.interpreter.createSession({"numThread": self.threads, **low})
        self.shape: tuple[int, ...] = ()

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        planes, interpreter = self.normalised(pixels), self.interpreter
        image = interpreter.getSessionInput(self.session, INPUT)
        if planes.shape != self.shape:
            self.shape = planes.shape
            interpreter.resizeTensor(image, planes.shape)
            interpreter.resizeSession(self.session)
        image.copyFrom(self._on_host(planes))
        if interpreter.runSession(self.session):
            raise RuntimeError(f"it fails on an input of shape {planes.shape}")
        return [self._read(interpreter.getSessionOutput(self.session, name)) for name in self.bundle.outputs]

    def _on_host(self, values: np.ndarray) -> Any:
        return self.mnn.Tensor(values.shape, self.mnn.Halide_Type_Float, values, self.mnn.Tensor_DimensionType_Caffe)

    def _read(self, output: Any) -> np.ndarray:
        plain = self._on_host(np.empty(output.getShape(), np.float32))
        output.copyToHostTensor(plain)
        return np.array(plain.getNumpyData())
