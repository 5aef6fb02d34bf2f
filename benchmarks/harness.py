"""Running supermarket and its peers with no network, and measuring them. Linux only."""

import argparse
import contextlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib
import psutil


def absolute(path: str) -> Path:
    return Path(path).absolute()


def add_peer_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peer-python", type=absolute, required=True, help="a Python that has the peer's requirements")


def add_peer_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peer", type=absolute, required=True, help="a checkout of ultralytics/yolov5")
    add_peer_python_argument(parser)


def cpu_seconds(process: psutil.Process) -> float:
    """User and system time of a process and its workers, living and ended."""
    return sum(sum(member.cpu_times()[:4]) for member in [process, *process.children(recursive=True)])


def peer_environment(scratch: Path) -> dict[str, str]:
    # The peer would download this font.
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), scratch / "Arial.ttf")
    folders = dict.fromkeys(("YOLOV5_CONFIG_DIR", "YOLO_CONFIG_DIR"), str(scratch))
    return {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", **folders}


def measure(
    command: list[object], log: Path, environment: dict[str, str], watch: Callable[[psutil.Process], None] | None = None
) -> tuple[float, float]:
    """Wall seconds, and the peak GB of the process and its workers, counting shared pages once.

    ``watch`` is called every second.
    """
    offline = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    started, peak = time.perf_counter(), 0
    with log.open("w") as output:
        process = psutil.Popen(
            [*offline, *map(str, command)], stdout=output, stderr=output, cwd=log.parent, env=os.environ | environment
        )
        while True:
            try:
                status = process.wait(timeout=1)
                break
            except psutil.TimeoutExpired:
                with contextlib.suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
                    if watch:
                        watch(process)
    if status:
        sys.exit(f"{command} failed:\n{log.read_text()[-2000:]}")
    return time.perf_counter() - started, peak / 1e9
