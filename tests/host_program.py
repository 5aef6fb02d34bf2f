"""A program with settings of its own that uses supermarket as a library. It prints what each step changed, as JSON.

Its arguments are a folder to write in, a photo, a video's URL, a camera's URL, and the models.
"""

import ctypes
import gc
import importlib
import inspect
import json
import logging
import os
import pickle
import pkgutil
import platform
import random
import signal
import sys
import warnings
from pathlib import Path

import av
import cv2
import matplotlib
import mmengine.device
import numpy as np
import torch
from PIL import Image, ImageFile, UnidentifiedImageError

MEDIA = Path(__file__).with_name("media")
OPENCV_LOGGING = getattr(cv2.utils, "logging", cv2)
PIXEL_LIMIT = 4000


class MallocInfo(ctypes.Structure):
    """glibc's ``struct mallinfo``, of whose ten numbers the fourth counts the mapped blocks."""

    _fields_ = (("before", ctypes.c_int * 3), ("hblks", ctypes.c_int), ("after", ctypes.c_int * 6))


def large_blocks_are_mapped():
    """Whether glibc still maps a block past its largest threshold by itself, and so returns it when it is freed."""
    if platform.libc_ver()[0] != "glibc":
        return True
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = MallocInfo
    before = mallinfo().hblks
    block = np.empty(2**30, np.uint8)
    return mallinfo().hblks > before and block.size > 0


def state():
    loggers = [logging.getLogger(name) for name in ("", "supermarket", "libav", "PIL", "py.warnings")]
    return {
        "allocator": large_blocks_are_mapped(),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "environment": dict(os.environ),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        "logging switches": (logging.raiseExceptions, logging.root.manager.disable),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "interpreter": (list(sys.path), sys.getrecursionlimit(), sys.excepthook, sys.stdout, os.getcwd()),
        "import hooks": [hook for hook in sys.meta_path if type(hook).__module__.startswith("supermarket")],
        "hidden modules": [name for name, module in sys.modules.items() if module is None],
        "denormal numbers": float(np.float32(1e-38) / np.float32(10)) > 0,
        "Python's random state": random.getstate(),
        "numpy": (pickle.dumps(np.random.get_state()), np.geterr(), np.get_printoptions()),
        "torch's random state": torch.get_rng_state().tolist(),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()),
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN),
        "PyAV": (av.logging.get_level(), av.logging.get_skip_repeated()),
        "OpenCV": (OPENCV_LOGGING.getLogLevel(), cv2.getNumThreads()),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "mmengine": (mmengine.device.get_device(), mmengine.DefaultScope.get_current_instance().scope_name),
        "mmengine's default logger": mmengine.MMLogger.check_instance_created("mmengine"),
    }


def half_imported():
    """The OpenMMLab modules that cannot be reached as attributes of their packages."""
    lost = []
    for name in list(sys.modules):
        package, _, child = name.rpartition(".")
        is_upstream = package.startswith(("mmengine", "mmcv", "mmdet", "mmseg", "mmrazor")) and name != "mmcv._ext"
        if is_upstream and not hasattr(sys.modules.get(package), child):
            lost.append(name)
    return lost


def use_openmmlab():
    import mmengine.model.utils

    assert mmengine.model.utils.revert_sync_batchnorm is mmengine.model.revert_sync_batchnorm
    import mmdet.models
    import mmseg.models

    from supermarket.compat import upstream

    assert not half_imported(), half_imported()
    assert mmdet.models.detectors.base.BaseDetector is upstream.BaseDetector
    assert "class BaseModule" in inspect.getsource(upstream.BaseModule)
    backbone = mmdet.registry.MODELS.build({"type": "mmdet.ResNet", "depth": 18})
    assert isinstance(pickle.loads(pickle.dumps(backbone)), mmdet.models.ResNet)
    assert [level.shape[1] for level in backbone(torch.zeros(1, 3, 64, 64))] == [64, 128, 256, 512]
    head = mmseg.registry.MODELS.build({"type": "mmseg.FCNHead", "in_channels": 4, "channels": 4, "num_classes": 3})
    assert isinstance(head, upstream.BaseDecodeHead)


def use_pillow(photo):
    for path, refusal in ((photo, Image.DecompressionBombError), (MEDIA / "noise.heic", UnidentifiedImageError)):
        try:
            Image.open(path)
        except refusal:
            continue
        raise AssertionError(f"Pillow opened {path}")


def main(folder, photo, video_url, camera_url, *models):
    Image.MAX_IMAGE_PIXELS = PIXEL_LIMIT
    logging.basicConfig()
    torch.set_num_threads(3)
    mmengine.DefaultScope.get_instance("host", scope_name="mmseg")
    changes = {}
    before = state()

    def note(step):
        nonlocal before
        now = state()
        changes[step] = [name for name in now if now[name] != before[name]]
        before = now

    import supermarket
    from supermarket.runtime.outputs.batch_prediction import predict_sources
    from supermarket.runtime.sources.finding import find_sources

    note("import")
    for model in models:
        predictor = supermarket.load(model, img_size=96)
        note(f"load {model}")
        predictor(photo)
        assert len(list(predictor.map([photo, MEDIA / "shelf_3.HEIC"]))) == 2
        note(f"predict with {model}")
    for number, source in enumerate([str(MEDIA / "aisle_1.mp4"), video_url, camera_url]):
        outcome = predict_sources(predictor, find_sources([source]), Path(folder, str(number)), ["pictures"], 3)
        assert outcome.frames == 3
        note(f"video {number}")
    for module in pkgutil.walk_packages(supermarket.__path__, "supermarket."):
        importlib.import_module(module.name)
        note(f"import {module.name}")
    use_pillow(photo)
    use_openmmlab()
    print(json.dumps({step: names for step, names in changes.items() if names}))


if __name__ == "__main__":
    main(*sys.argv[1:])
