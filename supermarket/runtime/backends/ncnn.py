"""ncnn, on the CPU."""

from typing import Any

import numpy as np
from typing_extensions import override

from supermarket.runtime.backends.base import BFLOAT16, FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import has_arm_float16


class NcnnRunner(Runner):
    """Runs a bundle's ``.param`` and ``.bin`` files. ncnn has no batches, so it takes the images one by one."""

    name = "ncnn"
    converter = "supermarket.deploy.backends.ncnn:NcnnConverter"

    @classmethod
    @override
    def library(cls) -> Any:
        return require("ncnn", "ncnn")

    @classmethod
    @override
    def precisions(cls, device: str) -> tuple[str, ...]:
        return (FLOAT32, FLOAT16, BFLOAT16) if has_arm_float16() else (FLOAT32, BFLOAT16)

    @override
    def load(self) -> None:
        self.ncnn = self.library()
        self.net = self.ncnn.Net()
        options = self.net.opt
        options.num_threads = self.threads
        options.use_vulkan_compute = False
        in_float16 = self.precision == FLOAT16
        options.use_fp16_packed = in_float16
        options.use_fp16_storage = in_float16
        options.use_fp16_arithmetic = in_float16
        options.use_bf16_storage = self.precision == BFLOAT16
        # Both calls return an error code.
        if self.net.load_param(str(self.bundle.path("model"))) or self.net.load_model(str(self.bundle.path("weights"))):
            raise RuntimeError("ncnn cannot load the model")

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        by_image = [self._run_image(image) for image in pixels]
        if len(by_image) == 1:  # This needs no copy.
            return [output[None] for output in by_image[0]]
        return [np.stack([outputs[index] for outputs in by_image]) for index in range(len(self.bundle.outputs))]

    def _run_image(self, image: np.ndarray) -> list[np.ndarray]:
        """Return the outputs, without a batch axis, for ``(height, width, 3)`` RGB bytes."""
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
