"""TensorRT 10 and 11. The engine is built on the device from the bundle's ONNX, and cached by GPU and version."""

import logging
import weakref
from typing import Any

import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.backends.base import FLOAT16, FLOAT32, Runner, require
from supermarket.runtime.backends.devices import DeviceCache, gpu_index
from supermarket.runtime.bundles.bundle import INPUT
from supermarket.runtime.bundles.reference import Reference
from supermarket.runtime.predictors.segmentation import TTA_SCALES

logger = logging.getLogger(__name__)


def _runtime() -> Any:
    return require("cuda.bindings.runtime", "tensorrt")


def _cuda(function: str, *arguments: Any) -> Any:
    """Call the CUDA runtime, which returns a status and then its result, if it has one."""
    status, *results = getattr(_runtime(), function)(*arguments)
    if int(status):
        raise UserError(f"TensorRT needs a working NVIDIA GPU, but {function} failed with {status.name}.")
    return results[0] if results else None


class _DeviceBuffer:
    """GPU memory that grows to the largest size asked of it."""

    def __init__(self) -> None:
        self.address, self.size, self._free = 0, 0, lambda: None

    def holding(self, size: int) -> int:
        if size > self.size or not self.address:
            self._free()
            self.address, self.size = 0, max(size, 1)
            self.address = int(_cuda("cudaMalloc", self.size))
            self._free = weakref.finalize(self, _runtime().cudaFree, self.address)
        return self.address


def _output_allocator(tensorrt: Any) -> Any:
    """After NMS an output's size depends on the photo, and TensorRT tells only an allocator."""

    class OutputAllocator(tensorrt.IOutputAllocator):
        def __init__(self) -> None:
            tensorrt.IOutputAllocator.__init__(self)
            self.buffer, self.shape = _DeviceBuffer(), ()

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.buffer.holding(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return OutputAllocator()


class TensorRtRunner(Runner):
    name = "tensorrt"
    converter = "supermarket.deploy.backends.tensorrt:TensorRtConverter"

    @classmethod
    def library(cls) -> Any:
        tensorrt = require("tensorrt", "tensorrt")
        if int(tensorrt.__version__.partition(".")[0]) < 10:
            raise UserError(f"TensorRT {tensorrt.__version__} is installed, and bundles need 10 or later.")
        return tensorrt

    @classmethod
    def device_for(cls, wanted: str) -> str:
        cls.library()
        if wanted == "cpu":
            raise UserError("A TensorRT bundle runs on a GPU. For a CPU, deploy with configs/deploy/onnxruntime.py.")
        _cuda("cudaSetDevice", gpu_index(wanted))
        return f"cuda:{gpu_index(wanted)}"

    @classmethod
    def hardware(cls, device: str) -> str:
        gpu = _cuda("cudaGetDeviceProperties", gpu_index(device))
        return f"{gpu.name.decode().rstrip(chr(0))} sm_{gpu.major}{gpu.minor}"

    @classmethod
    def precisions(cls, device: str) -> tuple[str, ...]:
        return FLOAT32, FLOAT16

    def load(self) -> None:
        tensorrt = self.library()
        _cuda("cudaSetDevice", gpu_index(self.device))
        self.log = tensorrt.Logger(tensorrt.Logger.WARNING)
        self.runtime = tensorrt.Runtime(self.log)
        self.allocators = {name: _output_allocator(tensorrt) for name in self.bundle.outputs}
        self.input, self.stream = _DeviceBuffer(), _cuda("cudaStreamCreate")
        weakref.finalize(self, _runtime().cudaStreamDestroy, self.stream)
        self._open_engine(self.bundle.img_size)

    def _open_engine(self, longest: int) -> None:
        """An engine for sides up to ``longest``, with room for test-time scales. Only a checked one is cached."""
        bundle = self.bundle
        roomy = bundle.padded(round(longest * max(TTA_SCALES)))
        self.longest = max(bundle.input_wh or [roomy])
        key = (bundle.files[self.precision]["sha256"], self.hardware(self.device), self.version(), self.longest)
        cache = DeviceCache("engine", *key, bundle.batch_size)
        cached = cache.read()
        if not (cached and self._start(cached)):
            plan = self._build()
            if not self._start(plan):
                raise RuntimeError("TensorRT cannot load the engine that it built")
            reference = Reference.of(bundle)
            if fault := reference.fault(self(reference.pixels), self.precision):
                raise RuntimeError(fault)
            cache.write(plan)

    def _start(self, plan: bytes) -> bool:
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        self.context = self.engine and self.engine.create_execution_context()
        return bool(self.context) and all(self.context.set_output_allocator(*pair) for pair in self.allocators.items())

    def _build(self) -> bytes:
        logger.info("Building the %s TensorRT engine for this GPU, once. That can take minutes.", self.precision)
        tensorrt, bundle = self.library(), self.bundle
        builder = tensorrt.Builder(self.log)
        # The ONNX types decide the precision. That is TensorRT 11's only way, and this flag asks it of 10.
        network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = tensorrt.OnnxParser(network, self.log)
        if not parser.parse(bundle.path(self.precision).read_bytes()):
            raise RuntimeError(f"TensorRT cannot parse the model: {parser.get_error(0)}")
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        if self.precision == FLOAT32:
            config.clear_flag(tensorrt.BuilderFlag.TF32)
        sides = (bundle.stride, bundle.padded(bundle.img_size), self.longest)
        least, usual, most = (bundle.input_wh[::-1] if bundle.input_wh else (side, side) for side in sides)
        profile.set_shape(INPUT, (1, 3, *least), (1, 3, *usual), (bundle.batch_size, 3, *most))
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise RuntimeError("TensorRT cannot build the engine")
        return bytes(plan)

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        _cuda("cudaSetDevice", gpu_index(self.device))
        if max(pixels.shape[1:3]) > self.longest:
            self._open_engine(max(pixels.shape[1:3]))
        planes, kinds = self.normalised(pixels), _runtime().cudaMemcpyKind
        address = self.input.holding(planes.nbytes)
        _cuda("cudaMemcpyAsync", address, planes.ctypes.data, planes.nbytes, kinds.cudaMemcpyHostToDevice, self.stream)
        context = self.context
        if not (
            context.set_input_shape(INPUT, planes.shape)
            and context.set_tensor_address(INPUT, address)
            and context.execute_async_v3(int(self.stream))
        ):
            raise RuntimeError(f"TensorRT cannot run an input of shape {planes.shape}")
        _cuda("cudaStreamSynchronize", self.stream)
        outputs = [np.empty(allocator.shape, np.float32) for allocator in self.allocators.values()]
        for output, allocator in zip(outputs, self.allocators.values(), strict=True):
            _cuda(
                "cudaMemcpy", output.ctypes.data, allocator.buffer.address, output.nbytes, kinds.cudaMemcpyDeviceToHost
            )
        return outputs
