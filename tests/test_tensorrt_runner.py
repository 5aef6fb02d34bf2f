"""The TensorRT runner's own logic (engine cache, buffers, checks), on stand-ins for TensorRT and CUDA.

ONNX Runtime does their computing. This proves nothing about TensorRT itself: ``test_tensorrt_on_a_gpu`` does that.
"""

import ctypes
import sys
from types import SimpleNamespace as Namespace

import cv2
import numpy as np
import onnxruntime
import pytest

import supermarket
from supermarket.errors import UserError


class Gpu:
    def __init__(self):
        self.memory = {}
        self.builds = 0
        self.profiles = []
        self.name = b"Orin"
        self.wrong_by = 1

    def allocate(self, size):
        block = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(block)] = block
        return 0, ctypes.addressof(block)

    def copy(self, target, source, size, kind, stream=None):
        assert size <= len(self.memory[target if kind == "in" else source])
        ctypes.memmove(target, source, size)
        return (0,)

    def cuda(self):
        return Namespace(
            **dict.fromkeys(("cudaSetDevice", "cudaStreamDestroy", "cudaStreamSynchronize"), lambda _: (0,)),
            **dict.fromkeys(("cudaMemcpy", "cudaMemcpyAsync"), self.copy),
            cudaMalloc=self.allocate,
            cudaFree=lambda address: (0, self.memory.pop(address)),
            cudaStreamCreate=lambda: (0, 1),
            cudaGetDeviceProperties=lambda _: (0, Namespace(name=self.name, major=8, minor=7)),
            cudaMemcpyKind=Namespace(cudaMemcpyHostToDevice="in", cudaMemcpyDeviceToHost="out"),
        )

    def build(self, network, config):
        self.builds += 1
        return network[0]

    def context(self, plan):
        session, allocators, given = onnxruntime.InferenceSession(plan), {}, {}

        def execute(stream):
            images = np.ndarray(given["shape"], np.float32, self.memory[given["address"]])
            for name, output in zip(allocators, session.run(list(allocators), {"images": images}), strict=True):
                output *= self.wrong_by
                address = allocators[name].reallocate_output_async(name, 0, max(output.nbytes, 1), 256, stream)
                self.copy(address, output.ctypes.data, output.nbytes, "in")
                allocators[name].notify_shape(name, output.shape)
            return True

        return Namespace(
            set_output_allocator=lambda name, allocator: allocators.setdefault(name, allocator),
            set_input_shape=lambda name, shape: not given.update(shape=shape),
            set_tensor_address=lambda name, address: not given.update(address=address),
            execute_async_v3=execute,
        )

    def tensorrt(self):
        builder = Namespace(
            create_network=lambda flags: [],
            create_builder_config=lambda: Namespace(clear_flag=id, add_optimization_profile=id),
            create_optimization_profile=lambda: Namespace(set_shape=lambda name, *shapes: self.profiles.append(shapes)),
            build_serialized_network=self.build,
        )
        runtime = Namespace(
            deserialize_cuda_engine=lambda plan: Namespace(create_execution_context=lambda: self.context(plan))
        )
        return Namespace(
            __version__="11.1",
            Logger=type("Logger", (int,), {"WARNING": 2}),
            IOutputAllocator=object,
            Builder=lambda log: builder,
            Runtime=lambda log: runtime,
            OnnxParser=lambda network, log: Namespace(parse=lambda model: not network.append(model)),
            NetworkDefinitionCreationFlag=Namespace(STRONGLY_TYPED=1),
            BuilderFlag=Namespace(TF32=6),
        )


def test_engines_are_checked_and_cached_by_gpu(bundle_of, trained, blocks, tmp_path, monkeypatch):
    folder, gpu = bundle_of("detector", "tensorrt", **{"nms.in_graph": True}), Gpu()
    photo = cv2.imread(str(blocks.parent / "images/val/1.png"))
    expected = supermarket.load(trained / "best.pth")(photo)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorrt", gpu.tensorrt())
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", gpu.cuda())
    for _ in range(2):
        found = supermarket.load(folder)(photo)
        np.testing.assert_allclose(np.sort(found.boxes, axis=0), np.sort(expected.boxes, axis=0), atol=0.5)
        assert gpu.builds == 2
    assert gpu.profiles[0] == ((1, 3, 32, 32), (1, 3, 96, 96), (1, 3, 160, 160))
    gpu.name, gpu.wrong_by = b"Xavier", 1.5
    for _ in range(2):
        with pytest.raises(UserError, match="the output stride8 is off by"):
            supermarket.load(folder)
    assert gpu.builds == 6
