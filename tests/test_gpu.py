"""What running on CUDA needs. Most of it shows without a GPU; the rest is skipped there."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from support import CHAIN, NANO, free_port, random_checkpoint

import supermarket
from supermarket.chain.exports import deploy_config
from supermarket.compat.tf32 import without_tf32
from supermarket.engine import load_config
from supermarket.errors import UserError
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.backends import onnxruntime as onnxruntime_runner
from supermarket.runtime.bundles.bundle import Bundle

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
CUDA = "CUDAExecutionProvider"


def test_a_chain_that_trains_on_a_gpu_exports_to_a_cpu_back_end():
    config = load_config(CHAIN)
    config.device = "cuda"
    assert BACKENDS.get("ncnn").device_for(deploy_config(config).device) == "cpu"
    config.deploy_options = {"device": "cuda"}
    with pytest.raises(UserError, match="runs on the CPU"):
        deploy_config(config)


def test_a_checkpoint_holds_cpu_tensors_whatever_the_models_device(tmp_path):
    from torch._lazy import ts_backend  # A device other than the CPU that every build of PyTorch has.

    ts_backend.init()
    weight = torch.arange(3.0).to("cuda" if torch.cuda.is_available() else "lazy")
    training = {"optimizer": {"state": {0: {"exp_avg": weight}}}, "of_a_hook": [(weight, 1)]}
    replace(random_checkpoint(NANO), state_dict={"weight": weight}, training=training).save(tmp_path / "a.pth")
    stored = torch.load(tmp_path / "a.pth", weights_only=True)
    moments, of_a_hook = stored["training"]["optimizer"]["state"][0]["exp_avg"], stored["training"]["of_a_hook"][0][0]
    for tensor in (stored["state_dict"]["weight"], moments, of_a_hook):
        assert tensor.is_cpu and tensor.tolist() == [0, 1, 2]


def test_no_convolution_of_a_torchscript_bundle_allows_tf32(bundle_of):
    """``allow_tf32`` is the last argument of ``aten::_convolution``."""
    graph = torch.jit.load(Bundle.read(bundle_of("detector", "torchscript")).path("model")).inlined_graph
    allowed = [list(node.inputs())[-1].toIValue() for node in graph.findAllNodes("aten::_convolution")]
    assert allowed == [False] * 60


def test_turning_tf32_off_leaves_the_programs_setting_as_it_was():
    with without_tf32():
        code = torch.jit.trace(torch.nn.Conv2d(1, 1, 1), torch.zeros(1, 1, 2, 2)).code
    assert re.search(r"_convolution\(.*, False\)", code) and torch.backends.cudnn.allow_tf32


@pytest.fixture
def gpu_build(monkeypatch):
    """ONNX Runtime lists CUDA, as its GPU build always does. Gives the providers that each session is asked for."""
    if CUDA in onnxruntime.get_available_providers():
        pytest.skip("needs ONNX Runtime's CPU build")
    asked, session = [], onnxruntime.InferenceSession

    def recording(model, options, providers, **more):
        asked.append(providers)
        return session(model, options, providers, **more)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    yield asked
    onnxruntime_runner._working_device.cache_clear()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_does_not_pass_off_the_cpu_as_a_gpu(bundle_of, gpu_build, caplog):
    folder = bundle_of("detector", "onnxruntime")
    with pytest.raises(UserError, match="cannot use cuda:0"):
        supermarket.load(folder, device="cuda")
    assert gpu_build[-1][0] == (CUDA, {"device_id": 0, "use_tf32": 0})
    assert supermarket.load(folder).runs_on.endswith(", cpu") and "It runs on the CPU" in caplog.text


def test_processes_wait_for_each_other_for_a_day_or_as_the_config_says(blocks, tmp_path):
    program = f"""
import os, torch
from supermarket.engine import load_config, prepare_config
os.environ.update(WORLD_SIZE="1", RANK="0", MASTER_ADDR="127.0.0.1")
for port, options in [({free_port()}, {{}}), ({free_port()}, {{"env_cfg.dist_cfg.timeout": 90}})]:
    os.environ["MASTER_PORT"] = str(port)
    config = load_config({NANO!r})
    config.merge_from_dict({{"data": {str(blocks)!r}, "device": "cpu", **options}})
    prepare_config(config)
    print("waits", torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout)
    torch.distributed.destroy_process_group()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert re.findall("waits (.*)", done.stdout) == ["1 day, 0:00:00", "0:01:30"], done.stderr


@needs_gpu
def test_a_checkpoint_gives_the_cpus_boxes_on_a_gpu(trained, blocks):
    photo = blocks.parent / "images/val/1.png"
    on_cpu, on_gpu = (supermarket.load(trained / "best.pth", device=device)(photo) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.boxes, on_cpu.boxes, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("backend", ["torchscript", "onnxruntime"])
def test_float32_passes_parity_on_a_gpu(bundle_of, backend):
    if backend == "onnxruntime" and CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    assert Bundle.read(bundle_of("detector", backend, device="cuda")).parity["precisions"]["float32"]["passed"]
