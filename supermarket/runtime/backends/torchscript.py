"""TorchScript, which needs PyTorch but no OpenMMLab package."""

import warnings
from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import cpu_features, gpu_index


class TorchScriptRunner(Runner):
    """Runs a bundle's traced network, on the CPU or on CUDA."""

    name = "torchscript"
    converter = "supermarket.deploy.backends.torchscript:TorchScriptConverter"

    runs_side_by_side = False  # PyTorch has one number of threads for the whole process.

    @classmethod
    @override
    def library(cls) -> Any:
        return require("torch", "")

    @classmethod
    @override
    def device_for(cls, wanted: str) -> str:
        if wanted == "cpu" or not cls.library().cuda.is_available():
            return super().device_for(wanted)
        return f"cuda:{gpu_index(wanted)}"

    @classmethod
    @override
    def hardware(cls, device: str) -> str:
        return super().hardware(device) if device == "cpu" else cls.library().cuda.get_device_name(device)

    @classmethod
    @override
    def precisions(cls, device: str) -> tuple[str, ...]:
        if device != "cpu":
            return FLOAT32, FLOAT16
        return (FLOAT32, BFLOAT16) if "avx512_bf16" in cpu_features() else (FLOAT32,)

    @override
    def load(self) -> None:
        self.torch = torch = self.library()
        self.dtype = getattr(torch, self.precision)
        with self.bundle.path("model").open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.*deprecated")
            self.module = torch.jit.load(file, self.device).to(self.dtype).to(memory_format=torch.channels_last)

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        torch = self.torch
        callers_threads = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        try:
            # The optimiser would profile and recompile for each new shape.
            with torch.inference_mode(), torch.jit.optimized_execution(False):
                planes = torch.from_numpy(self.normalised(pixels))
                outputs = self.module(planes.to(self.device, self.dtype, memory_format=torch.channels_last))
                return [output.float().cpu().numpy() for output in outputs]
        finally:
            torch.set_num_threads(callers_threads)
