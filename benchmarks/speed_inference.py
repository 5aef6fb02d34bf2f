"""The rows of speed.py on validation, prediction and export. YOLO26n is untrained, so it finds no boxes."""

import json
import sys

from harness import PEER_EXPORT, warm_ms
from speed_table import Bench, print_row

PEER_FORMATS = {
    "openvino": "openvino",
    "onnxruntime": "onnx",
    "ncnn": "ncnn",
    "mnn": "mnn",
    "torchscript": "torchscript",
}
PHOTOS, INPUT_HW = 296, (640, 384)


def yolo26n(bench: Bench) -> str:
    bench.run([bench.peer_python, "-c", "from ultralytics import YOLO; YOLO('yolo26n.yaml').save('yolo26n.pt')"])
    return "yolo26n.pt"


def validation(bench: Bench) -> None:
    model = yolo26n(bench)
    for photos in (64, 640):
        data = bench.copy_of("coco64", 1, photos)
        ours, *peers = bench.seconds(
            bench.ours("test", bench.weights, "--data", data),
            bench.yolov5("val.py", "--weights", bench.weights, "--data", data),
            bench.ultralytics(model, "val", data=str(data)),
            rounds=3 if photos < 100 else 1,
        )
        print_row(f"`test` a checkpoint, 640 px, {photos} photos", ours, peers)


def prediction(bench: Bench) -> None:
    model = yolo26n(bench)
    ours, *peers = bench.seconds(bench.ours("predict", "--help"), bench.yolov5("detect.py", "--help"), None, rounds=3)
    print_row("`--help`", ours, peers)
    for work, photos, drawn in (
        ("one photo", bench.shelf_photos("one", 1), True),
        (f"{PHOTOS} photos", bench.shelf_photos("photos", PHOTOS), False),
        (f"{PHOTOS} photos, drawn", bench.scratch / "photos", True),
        ("30 photos of 12 megapixels", bench.shelf_photos("large", 30, twelve_megapixels=True), False),
    ):
        ours, *peers = bench.seconds(
            bench.ours("predict", bench.weights, photos, "--out", "out", *["--no-images"] * (not drawn)),
            bench.yolov5(
                "detect.py", "--weights", bench.weights, "--source", photos, "--save-txt", *["--nosave"] * (not drawn)
            ),
            bench.ultralytics(model, "predict", source=str(photos), stream=True, save=drawn, save_txt=True),
            rounds=3 if work == "one photo" else 1,
        )
        print_row(f"`predict` a checkpoint, {work}", ours, peers)
    ours, theirs = warm(bench, bench.weights, model)
    print_row("the same from Python, a warm call", ours, [None, theirs], unit="ms")


def warm(bench: Bench, ours: object, theirs: str) -> list[float]:
    opening = (
        f"from ultralytics import YOLO; model = YOLO({theirs!r}, task='detect')\n"
        f"predict = lambda photo: model(photo, imgsz={INPUT_HW}, verbose=False)"
    )
    return [warm_call(bench, ours), warm_ms(bench.peer_python, opening, bench.scratch, bench.environment)]


def warm_call(bench: Bench, model: object, precision: str = "auto") -> float:
    opening = f"import supermarket; predict = supermarket.load({str(model)!r}, precision={precision!r})"
    return warm_ms(sys.executable, opening, bench.scratch, {})


def back_ends(bench: Bench) -> None:
    photos, _ = bench.shelf_photos("photos", PHOTOS), yolo26n(bench)
    for backend, peer_format in PEER_FORMATS.items():
        export = bench.ours(
            "deploy", f"configs/deploy/{backend}.py", bench.weights, "--data", photos, "--work-dir", backend
        )
        ours, theirs = bench.seconds(export, [bench.peer_python, "-c", PEER_EXPORT, peer_format, INPUT_HW, {}])
        print_row(f"`deploy` to {backend}", ours, [None, theirs])
        exported = (bench.scratch / "exported").read_text()
        is_float32 = json.loads((bench.scratch / backend / "bundle.json").read_text())["parity"]["fastest"] == "float32"
        predict = bench.ours("predict", backend, photos, "--out", "out", "--no-images")
        peer = bench.ultralytics(exported, "predict", source=str(photos), stream=True, save_txt=True, imgsz=INPUT_HW)
        ours, float32, theirs = bench.seconds(
            predict, None if is_float32 else [*predict, "--precision", "float32"], peer
        )
        print_row(f"`predict` on it, {PHOTOS} photos", ours, [None, theirs], float32)
        ours, theirs = warm(bench, backend, exported)
        print_row(
            "a warm call", ours, [None, theirs], None if is_float32 else warm_call(bench, backend, "float32"), "ms"
        )
