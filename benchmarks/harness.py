"""Running supermarket and its peers with no network, and measuring them. Linux only."""

import argparse
import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import matplotlib
import psutil

OURS = [sys.executable, "-m", "supermarket"]
# MNN's tools would install a logging package, so the peer's export gets the function under them.
PEER_EXPORT = """
import os, subprocess, sys, types
command = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"]
tools = sys.modules["MNN.tools"] = types.ModuleType("MNN.tools")
tools.mnnconvert = types.SimpleNamespace(convert=lambda words: subprocess.run(command + words[1:], check=True))
sys.modules["openvino_telemetry"] = None
from ultralytics import YOLO
if not os.path.exists("yolo26n.pt"):
    YOLO("yolo26n.yaml").save("yolo26n.pt")
exported = YOLO("yolo26n.pt").export(format=sys.argv[1], imgsz=eval(sys.argv[2]), **eval(sys.argv[3]))
open("exported", "w").write(str(exported))
"""
WARM = """
import statistics, sys, time
from pathlib import Path
sys.modules["openvino_telemetry"] = None
{opening}
times = []
for photo in sorted(Path("photos").iterdir())[:110]:
    started = time.perf_counter()
    predict(str(photo))
    times.append(time.perf_counter() - started)
Path("warm").write_text(str(1000 * statistics.median(times[10:])))
"""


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

    ``watch`` is called ten times a second, and may end the process with ``terminate``.
    """
    offline = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    ended, peaks = threading.Event(), []

    def follow() -> None:
        for tick in itertools.count(1):
            if ended.wait(0.1):
                return
            with contextlib.suppress(psutil.Error):
                if tick % 30 == 0:
                    peaks.append(
                        sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)])
                    )
                if watch:
                    watch(process)

    with log.open("w") as output:
        started = time.perf_counter()
        child = subprocess.Popen(
            [*offline, *map(str, command)], stdout=output, stderr=output, cwd=log.parent, env=os.environ | environment
        )
        process = psutil.Process(child.pid)
        threading.Thread(target=follow, daemon=True).start()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
    if child.returncode not in (0, signal.SIGTERM):
        sys.exit(f"{command} failed:\n{log.read_text()[-2000:]}")
    return seconds, max([*peaks, 1024 * usage.ru_maxrss]) / 1e9


def warm_ms(python: object, opening: str, scratch: Path, environment: dict[str, str]) -> float:
    measure([python, "-c", WARM.format(opening=opening)], scratch / "warm.log", environment)
    return float((scratch / "warm").read_text())
