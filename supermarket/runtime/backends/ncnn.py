"""ncnn, on the CPU."""

from typing import Any

import numpy as np

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import cpu_features


class NcnnRunner(Runner):
    name = "ncnn"
    converter = "supermarket.deploy.backends.ncnn:NcnnConverter"

    @classmethod
    def library(cls) -> Any:
        return require("ncnn", "ncnn")

    @classmethod
    def precisions(cls, device: str) -> tuple[str, ...]:
        return (FLOAT32, *[FLOAT16] * ("asimdhp" in cpu_features()), BFLOAT16)

    def load(self) -> None:
        self.ncnn = self.library()
        self.net = self.ncnn.Net()
        options = self.net.opt
        options.num_threads, options.use_vulkan_compute = self.threads, False
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = self.precision == FLOAT16
        options.use_bf16_storage = self.precision == BFLOAT16
        if self.net.load_param(str(self.bundle.path("model"))) or self.net.load_model(str(self.bundle.path("weights"))):
            raise RuntimeError("ncnn cannot load the model")

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        outputs = [self._one(image) for image in pixels]
        return [np.stack(levels) if len(levels) > 1 else levels[0][None] for levels in zip(*outputs, strict=True)]

    def _one(self, image: np.ndarray) -> list[np.ndarray]:
        height, width = image.shape[:2]
        # ncnn reads an array's memory as if it were contiguous.
        mat = self.ncnn.Mat.from_pixels(np.ascontiguousarray(image), self.ncnn.Mat.PixelType.PIXEL_RGB, width, height)
        mat.substract_mean_normalize(self.mean.tolist(), self.scale.tolist())
        outputs = []
        with self.net.create_extractor() as extractor:
            extractor.input("in0", mat)
            for index, name in enumerate(self.bundle.outputs):
                failed, output = extractor.extract(f"out{index}")
                if failed:
                    raise RuntimeError(f"ncnn cannot compute the output {name}")
                outputs.append(np.asarray(output))
        return outputs
