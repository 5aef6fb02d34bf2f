"""TensorRT 10 and 11. The engine is built on the device from the bundle's ONNX, and cached by GPU and version."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import override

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
        self.address = 0
        self.size = 0
        self._free: Callable[[], object] = lambda: None

    def holding(self, size: int) -> int:
        """Return the address of at least ``size`` bytes. What the buffer held is lost if it has to grow."""
        if size > self.size or not self.address:
            self._free()
            self.address = 0  # It stays so if the allocation fails.
            self.size = max(size, 1)
            self.address = int(_cuda("cudaMalloc", self.size))
            self._free = weakref.finalize(self, _runtime().cudaFree, self.address)
        return self.address


def _output_allocator(tensorrt: Any) -> Any:
    """Return an object that gives TensorRT the ``buffer`` for one output, and learns its ``shape``.

    After NMS an output's size depends on the photo, and TensorRT tells only an allocator.
    """

    class OutputAllocator(tensorrt.IOutputAllocator):
        def __init__(self) -> None:
            tensorrt.IOutputAllocator.__init__(self)
            self.buffer = _DeviceBuffer()
            self.shape: tuple[int, ...] = ()

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.buffer.holding(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return OutputAllocator()


class TensorRtRunner(Runner):
    """Runs a bundle on an NVIDIA GPU. Without a cached engine, loading builds one, which can take minutes."""

    name = "tensorrt"
    converter = "supermarket.deploy.backends.tensorrt:TensorRtConverter"

    @classmethod
    @override
    def library(cls) -> Any:
        tensorrt = require("tensorrt", "tensorrt")
        if int(tensorrt.__version__.partition(".")[0]) < 10:
            raise UserError(f"TensorRT {tensorrt.__version__} is installed, and bundles need 10 or later.")
        return tensorrt

    @classmethod
    @override
    def device_for(cls, wanted: str) -> str:
        cls.library()
        if wanted == "cpu":
            raise UserError("A TensorRT bundle runs on a GPU. For a CPU, deploy with configs/deploy/onnxruntime.py.")
        _cuda("cudaSetDevice", gpu_index(wanted))
        return f"cuda:{gpu_index(wanted)}"

    @classmethod
    @override
    def hardware(cls, device: str) -> str:
        gpu = _cuda("cudaGetDeviceProperties", gpu_index(device))
        name = gpu.name.decode().rstrip("\0")
        return f"{name} sm_{gpu.major}{gpu.minor}"

    @classmethod
    @override
    def precisions(cls, device: str) -> tuple[str, ...]:
        return FLOAT32, FLOAT16

    @override
    def load(self) -> None:
        tensorrt = self.library()
        _cuda("cudaSetDevice", gpu_index(self.device))
        self.log = tensorrt.Logger(tensorrt.Logger.WARNING)
        self.runtime = tensorrt.Runtime(self.log)
        self.allocators = {name: _output_allocator(tensorrt) for name in self.bundle.outputs}
        self.input = _DeviceBuffer()
        self.stream = _cuda("cudaStreamCreate")
        weakref.finalize(self, _runtime().cudaStreamDestroy, self.stream)
        self._open_engine(self.bundle.img_size)

    def _open_engine(self, side: int) -> None:
        """Start an engine for inputs of up to ``side`` pixels a side, with room for test-time scales.

        It is the cached one or else a new one, which is cached only if it reproduces the bundle's reference.
        """
        bundle = self.bundle
        if bundle.input_wh:
            self.max_side = max(bundle.input_wh)
        else:
            self.max_side = bundle.padded(round(side * max(TTA_SCALES)))
        onnx_hash = bundle.files[self.precision]["sha256"]
        gpu = self.hardware(self.device)
        cache = DeviceCache("engine", onnx_hash, gpu, self.version(), self.max_side, bundle.batch_size)
        cached = cache.read()
        if cached and self._start(cached):
            return

        plan = self._build()
        if not self._start(plan):
            raise RuntimeError("TensorRT cannot load the engine that it built")
        reference = Reference.of(bundle)
        if fault := reference.fault(self(reference.pixels), self.precision):
            raise RuntimeError(fault)
        cache.write(plan)

    def _start(self, plan: bytes) -> bool:
        """Load a serialized engine, and return whether TensorRT took it."""
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        if not self.engine:
            return False
        self.context = self.engine.create_execution_context()
        if not self.context:
            return False
        return all(self.context.set_output_allocator(name, allocator) for name, allocator in self.allocators.items())

    def _build(self) -> bytes:
        """Return a serialized engine, built from the bundle's ONNX file of this precision."""
        logger.info("Building the %s TensorRT engine for this GPU, once. That can take minutes.", self.precision)
        tensorrt = self.library()
        bundle = self.bundle
        builder = tensorrt.Builder(self.log)
        # The ONNX types decide the precision. That is TensorRT 11's only way, and this flag asks it of 10.
        network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = tensorrt.OnnxParser(network, self.log)
        if not parser.parse(bundle.path(self.precision).read_bytes()):
            raise RuntimeError(f"TensorRT cannot parse the model: {parser.get_error(0)}")
        config = builder.create_builder_config()
        if self.precision == FLOAT32:
            config.clear_flag(tensorrt.BuilderFlag.TF32)
        min_shape = self._input_shape(1, bundle.stride)
        usual_shape = self._input_shape(1, bundle.padded(bundle.img_size))
        max_shape = self._input_shape(bundle.batch_size, self.max_side)
        profile = builder.create_optimization_profile()
        profile.set_shape(INPUT, min_shape, usual_shape, max_shape)
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise RuntimeError("TensorRT cannot build the engine")
        return bytes(plan)

    def _input_shape(self, batch: int, side: int) -> tuple[int, int, int, int]:
        """Return ``(batch, 3, height, width)`` for a square of ``side`` pixels, or for the bundle's fixed size."""
        width, height = self.bundle.input_wh or (side, side)
        return batch, 3, height, width

    @override
    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        _cuda("cudaSetDevice", gpu_index(self.device))
        side = max(pixels.shape[1:3])
        if side > self.max_side:
            self._open_engine(side)
        planes = self.normalised(pixels)
        to_gpu = _runtime().cudaMemcpyKind.cudaMemcpyHostToDevice
        from_gpu = _runtime().cudaMemcpyKind.cudaMemcpyDeviceToHost
        address = self.input.holding(planes.nbytes)
        _cuda("cudaMemcpyAsync", address, planes.ctypes.data, planes.nbytes, to_gpu, self.stream)
        context = self.context
        if not (
            context.set_input_shape(INPUT, planes.shape)
            and context.set_tensor_address(INPUT, address)
            and context.execute_async_v3(int(self.stream))
        ):
            raise RuntimeError(f"TensorRT cannot run an input of shape {planes.shape}")
        _cuda("cudaStreamSynchronize", self.stream)
        outputs = []
        for allocator in self.allocators.values():
            output = np.empty(allocator.shape, np.float32)
            _cuda("cudaMemcpy", output.ctypes.data, allocator.buffer.address, output.nbytes, from_gpu)
            outputs.append(output)
        return outputs
