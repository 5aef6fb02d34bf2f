"""Time a compressed detector against the peers' exports, in turns, so that a busy moment slows all alike.

First the ncnn network alone at 640x640, against the float32 ncnn export of yolov5's own model of the same size and
classes. Then a photo from file to boxes, against each export of ultralytics' YOLO26n. The peers' models are untrained,
so they have no boxes to suppress. The peers run from an environment of their own, which needs nncf, with no network.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import pnnx
from harness import OURS, PEER_EXPORT, absolute, add_peer_arguments, measure, peer_environment, warm_ms

from supermarket.formats.images.reading import images_under, read_header
from supermarket.runtime.processing.letterbox import Letterbox

ROUNDS = 3
YOLOV5_MODEL = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from models.yolo import DetectionModel
torch.save({"model": DetectionModel(f"{sys.argv[1]}/models/yolov5{sys.argv[2]}.yaml", nc=int(sys.argv[3]))}, "peer.pt")
"""
NCNN_NETWORK = """
import statistics, sys, time, ncnn, numpy
from supermarket.support.memory import keep_freed_memory
keep_freed_memory()
param, threads, precision, outputs = sys.argv[1:]
net = ncnn.Net()
net.opt.num_threads, net.opt.use_bf16_storage = int(threads), precision == "bfloat16"
net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
assert not net.load_param(param) and not net.load_model(param.replace(".param", ".bin"))
image, times = numpy.random.rand(3, 640, 640).astype("float32"), []
for _ in range(60):
    started = time.perf_counter()
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(image))
        assert not any(extractor.extract(f"out{index}")[0] for index in range(int(outputs)))
    times.append(time.perf_counter() - started)
open("network", "w").write(str(1000 * statistics.median(times[10:])))
"""


def deploy(name: str, checkpoint: Path, scratch: Path) -> Path:
    folder = scratch / name
    command = ["deploy", f"configs/deploy/{name}.py", checkpoint, "--img-size", 640, "--work-dir", folder]
    measure([*OURS, *command], scratch / "run.log", {})
    return folder


def compare_networks(arguments: argparse.Namespace, scratch: Path, environment: dict[str, str]) -> None:
    log, ours = scratch / "run.log", deploy("ncnn_int8", arguments.compressed, scratch)
    classes = len(json.loads((ours / "bundle.json").read_text())["class_names"])
    measure([arguments.peer_python, "-c", YOLOV5_MODEL, arguments.peer, arguments.size, classes], log, environment)
    export = [arguments.peer / "export.py", "--weights", "peer.pt", "--include", "torchscript", "--imgsz", 640]
    measure([arguments.peer_python, *export], log, environment)
    measure([pnnx.EXEC_PATH, "peer.torchscript", "inputshape=[1,3,640,640]", "fp16=0"], log, {})
    uncompressed = next(deploy("ncnn", arguments.float, scratch).glob("*.param"))
    networks = {
        "yolov5, float32": (scratch / "peer.ncnn.param", "float32", 1),
        "uncompressed, float32": (uncompressed, "float32", 3),
        "uncompressed, bfloat16": (uncompressed, "bfloat16", 3),
        "compressed, INT8": (next(ours.glob("*.param")), "float32", 3),
    }

    def network_ms(name: str, threads: int) -> float:
        param, precision, outputs = networks[name]
        measure([sys.executable, "-c", NCNN_NETWORK, param, threads, precision, outputs], log, {})
        return float((scratch / "network").read_text())

    print("| ncnn network | Threads | ms | Speed |\n" + "|---" * 4 + "|")
    for threads in (1, 2):
        rounds = [[network_ms(name, threads) for name in networks] for _ in range(ROUNDS)]
        times = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for name, milliseconds in zip(networks, times, strict=True):
            print(f"| {name} | {threads} | {milliseconds:.1f} | {times[0] / milliseconds:.2f}x |", flush=True)


def compare_photos(arguments: argparse.Namespace, scratch: Path, environment: dict[str, str]) -> None:
    photos = list(images_under(arguments.photos))
    shape = Letterbox.fit(read_header(photos[0]).upright_wh, 640, 32).padded_wh[::-1]
    (scratch / "photos").mkdir()
    for index, photo in enumerate(islice(cycle(photos), 110)):
        shutil.copyfile(photo, scratch / "photos" / f"{index:05d}{photo.suffix}")
    (scratch / "data.yaml").write_text(json.dumps({"path": str(scratch), "train": "photos", "val": "photos", "nc": 80}))
    entrants = {}
    for name, kind, settings in (
        ("OpenVINO INT8", "openvino", {"quantize": 8, "data": str(scratch / "data.yaml"), "fraction": 0.3}),
        ("OpenVINO", "openvino", {}),
        ("ONNX Runtime", "onnx", {}),
    ):
        export = [arguments.peer_python, "-c", PEER_EXPORT, kind, shape, settings]
        measure(export, scratch / "run.log", environment)
        entrants[f"ultralytics, {name}"] = (
            arguments.peer_python,
            f"from ultralytics import YOLO; model = YOLO({(scratch / 'exported').read_text()!r}, task='detect')\n"
            f"predict = lambda photo: model(photo, imgsz={shape}, verbose=False)",
        )
    for backend in ("openvino", "onnxruntime", "ncnn"):
        bundle = deploy(f"{backend}_int8", arguments.compressed, scratch)
        opening = f"import supermarket; predict = supermarket.load({str(bundle)!r})"
        entrants[f"supermarket, {backend} INT8"] = (sys.executable, opening)
    rounds = [[warm_ms(*entrant, scratch, environment) for entrant in entrants.values()] for _ in range(ROUNDS)]
    times = dict(zip(entrants, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    peer = min(milliseconds for name, milliseconds in times.items() if name.startswith("ultralytics"))
    print("\n| File to boxes | ms | Against ultralytics' fastest |\n" + "|---" * 3 + "|")
    for name, milliseconds in times.items():
        print(f"| {name} | {milliseconds:.1f} | {peer / milliseconds:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser)
    parser.add_argument("--photos", type=absolute, required=True, help="a folder of photos of one size")
    parser.add_argument("--float", type=absolute, required=True, help="the detector's checkpoint")
    parser.add_argument("--compressed", type=absolute, required=True, help="the best.pth that compress made of it")
    parser.add_argument("--size", default="n", choices="nsmlx")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for compare in (compare_networks, compare_photos):
            compare(arguments, Path(folder), peer_environment(Path(folder)))


if __name__ == "__main__":
    main()
