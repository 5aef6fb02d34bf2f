"""The library leaves the program that uses it alone, and the command line tunes its own process."""

import json
import logging
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image
from support import Camera
from yolov5_lookalike import write_yolov5_file

from supermarket.errors import UserError
from supermarket.formats.images.reading import read_image
from supermarket.runtime.bundles.runner_pool import RunnerPool
from supermarket.support.host import SharedChange
from supermarket.support.messages import showing_messages

TESTS = Path(__file__).parent


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()[-1]


def test_importing_loading_and_predicting_change_nothing(blocks, trained, trained_unet, bundle_of, tmp_path):
    photo = blocks.parent / "images/val/1.png"
    write_yolov5_file(tmp_path / "official.pt", "Conv", ["tea"])
    models = [trained / "best.pth", trained_unet / "best.pth", tmp_path / "official.pt"]
    models += [bundle_of("detector", backend) for backend in ("openvino", "ncnn", "torchscript", "onnxruntime")]
    with (
        Camera(cv2.imread(str(photo))) as camera,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=TESTS / "media")) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        video_url = f"http://127.0.0.1:{server.server_port}/aisle_5.MTS"
        changes = python(TESTS / "host_program.py", tmp_path, photo, video_url, camera.url, *models)
        server.shutdown()
        camera.shutdown()
    assert json.loads(changes) == {}


AFTER_A_COMMAND = """
import sys
from supermarket.cli import main
assert main(sys.argv[2:]) == 0
assert not {"mmdet.models", "mmseg.models", "sklearn"} & sys.modules.keys()
sys.path.append(sys.argv[1])
import host_program
assert not host_program.half_imported()
host_program.use_openmmlab()
print(host_program.large_blocks_are_mapped())
"""


def test_a_command_skips_the_model_zoos_which_still_import_whole(blocks, trained, tmp_path):
    command = ["predict", trained / "best.pth", blocks.parent / "images/val/1.png", "--out", tmp_path]
    is_mapped = python("-c", AFTER_A_COMMAND, TESTS, *command)
    assert is_mapped == "False" or sys.platform != "linux"


def test_openvino_gets_no_telemetry_which_the_host_can_still_import():
    program = """
import sys
from supermarket.runtime.backends.openvino import OpenVinoRunner
OpenVinoRunner.core()
print(sys.modules["openvino.tools.ovc.telemetry_utils"].tm.__name__, "openvino_telemetry" in sys.modules)
"""
    assert python("-c", program) == "openvino.tools.ovc.telemetry_stub False"


def test_openmmlab_keeps_its_own_tables_and_registries():
    import mmengine.registry

    import supermarket.compression  # noqa: F401
    from supermarket.registry import OPTIM_WRAPPERS

    tables = sys.modules["mmrazor.structures.quantization"].backend_config.BackendConfigs
    assert sorted(tables) == ["academic", "native", "openvino", "tensorrt"]
    assert all(table.configs for table in tables.values())
    assert OPTIM_WRAPPERS.get("CpuAmpOptimWrapper") and not mmengine.registry.OPTIM_WRAPPERS.get("CpuAmpOptimWrapper")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, 3000, 5000])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.avif", "a.tif"])
def test_a_photo_past_the_hosts_pixel_limit_is_read(tmp_path, monkeypatch, name, limit):
    image = Image.new("RGB" if name == "a.jpg" else "RGBA", (80, 60), "blue")
    image.save(tmp_path / name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    np.testing.assert_allclose(read_image(tmp_path / name), np.full((60, 80, 3), (255, 0, 0)), atol=3)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("host_prints", "level", "times_shown"),
    [(False, logging.NOTSET, 1), (True, logging.NOTSET, 1), (False, logging.WARNING, 0)],
)
def test_progress_shows_once_and_logging_is_left_as_it_was(capsys, monkeypatch, host_prints, level, times_shown):
    logger = logging.getLogger("supermarket")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(sys.stdout)] if host_prints else [])
    earlier_level = logger.level
    logger.setLevel(level)
    try:
        with showing_messages(), showing_messages():
            logging.getLogger("supermarket.engine").info("Epoch 1")
        assert (logger.level, logger.handlers) == (level, [])
    finally:
        logger.setLevel(earlier_level)
    assert capsys.readouterr().out.count("Epoch 1") == times_shown


def test_a_shared_change_lasts_until_its_last_user_leaves():
    events = []

    @contextmanager
    def change():
        events.append("made")
        yield
        events.append("undone")

    shared = SharedChange(change)
    for _ in range(2):
        with shared:
            with shared:
                pass
            assert events[-1] == "made"
    assert events == ["made", "undone"] * 2


def counting_pool(max_runners, failures=0):
    """A pool, and the list of the runners that it loads. The first ``failures`` of them fail."""
    loaded = []

    class SlowRunner:
        def __init__(self, *settings):
            loaded.append(self)

        def __call__(self, pixels):
            time.sleep(0.01)
            if loaded.index(self) < failures:
                raise RuntimeError("out of memory")
            return [pixels]

    bundle = SimpleNamespace(backend="slow", folder="bundle")
    return RunnerPool(SlowRunner, bundle, "float32", "cpu", 1, max_runners), loaded


@pytest.mark.parametrize(("max_runners", "allowed"), [(1, [1]), (3, [3]), (None, range(1, 9))])
def test_callers_wait_for_a_bounded_number_of_runners(max_runners, allowed):
    pool, loaded = counting_pool(max_runners)
    with ThreadPoolExecutor(24) as callers:
        assert list(callers.map(pool, range(24))) == [[number] for number in range(24)]
    assert len(loaded) in allowed


def test_a_failed_runner_frees_its_place():
    pool, loaded = counting_pool(max_runners=1, failures=2)
    for _ in range(2):
        with pytest.raises(UserError, match="slow cannot run the bundle bundle: out of memory"):
            pool(0)
    assert (pool(1), pool(2), len(loaded)) == ([1], [2], 3)
