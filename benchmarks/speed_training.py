"""The rows of speed.py on training."""

import json
import shutil
import time
from pathlib import Path

import psutil
from speed_table import Bench, Command, print_row

EPOCHS, PEER_EPOCHS, PEER_MAP = 3, 20, 0.280
# Size, image size, batch and training photos. A quarter as many are validated.
DETECTORS = (("n", 224, 32, 640), ("s", 224, 32, 320), ("n", 640, 16, 96), ("s", 640, 16, 32))
FLOAT32 = ("--cfg-options", "precision=float32")


def timed(bench: Bench, command: Command, history: str, stop_after: float = float("inf")) -> tuple[float, list[float]]:
    """Seconds in all, and until each epoch's line is in ``history``."""
    file, ends, started = bench.scratch / history, [], time.perf_counter()
    shutil.rmtree(file.parent, ignore_errors=True)

    def watch(process: psutil.Process) -> None:
        now, lines = time.perf_counter() - started, len(file.read_bytes().splitlines()) if file.exists() else 0
        ends.extend([now] * (lines - 1 - len(ends)))
        if now > stop_after:
            for member in [process, *process.children(recursive=True)]:
                member.terminate()

    return bench.run(command, watch)[0], ends


def compare(bench: Bench, work: str, ours: Command, yolov5: Command | None, ultralytics: Command) -> None:
    ours = [*ours, "--work-dir", "ours"]
    commands = [(ours, "ours/history.csv"), ([*ours, *FLOAT32], "ours/history.csv")]
    commands += [(yolov5, "yolov5/results.csv"), (ultralytics, "ultralytics/results.csv")]
    runs = [command and timed(bench, command, history) for command, history in commands]
    whole, epoch = [run and run[0] for run in runs], [run and run[1][1] - run[1][0] for run in runs]
    print_row(f"{work}, {EPOCHS} epochs", whole[0], whole[2:], whole[1])
    print_row("its second epoch", epoch[0], epoch[2:], epoch[1])


def detectors(bench: Bench) -> None:
    for size, img_size, batch, photos in DETECTORS:
        data = bench.copy_of("groceries", photos, photos // 4)
        flags = ["--data", data, "--img-size", img_size, "--batch-size", batch, "--epochs", EPOCHS]
        weights = ["--weights", bench.weights] if size == "n" else []
        compare(
            bench,
            f"`train` {size}, {img_size} px, {photos} photos",
            bench.ours("train", f"configs/yolov5{size}_supermarket.py", *flags, *weights),
            bench.yolov5("train.py", *flags, *(weights or ["--weights", "", "--cfg", f"yolov5{size}.yaml"])),
            bench.ultralytics(
                f"yolo26{size}.yaml", "train", data=str(data), imgsz=img_size, batch=batch, epochs=EPOCHS
            ),
        )


def segmentors(bench: Bench) -> None:
    data = bench.copy_of("gaps", 128, 24, outlines=True)
    peer = bench.ultralytics("yolo26n-sem.yaml", "train", data=str(data), imgsz=320, epochs=EPOCHS)
    peer_seconds, _ = timed(bench, peer, "ultralytics/results.csv")
    photos, models = bench.shelf_photos("photos", 148), {}
    for name in ("UNet", "FCN"):
        flags = ["--data", data, "--img-size", 320, "--epochs", EPOCHS, "--work-dir", name]
        ours = bench.ours("train", f"configs/{name.lower()}_supermarket.py", *flags)
        (float32, _), (seconds, _) = (
            timed(bench, command, f"{name}/history.csv") for command in ([*ours, *FLOAT32], ours)
        )
        print_row(f"`train` {name}, 320 px, 128 photos, {EPOCHS} epochs", seconds, [None, peer_seconds], float32)
        models[name] = Path(name, "best.pth")
    trained = str(shutil.copy(bench.scratch / "ultralytics/weights/best.pt", bench.scratch))
    commands = [bench.ours("predict", model, photos, "--out", "out", "--no-images") for model in models.values()]
    *ours, theirs = bench.seconds(*commands, bench.ultralytics(trained, "predict", source=str(photos), stream=True))
    for name, seconds in zip(models, ours, strict=True):
        print_row(f"`predict` {name} checkpoint, 148 photos", seconds, [None, theirs])


def time_to_accuracy(bench: Bench) -> None:
    """The peer is stopped once it has had four times as long, and its whole time is reckoned from its epochs so far."""
    flags = [
        "--data",
        bench.copy_of("groceries", 2400, 600),
        "--weights",
        bench.weights,
        "--img-size",
        224,
        "--batch-size",
        32,
    ]
    ours, times = (
        bench.ours("train", "configs/yolov5n_supermarket.py", *flags, "--epochs", EPOCHS, "--work-dir", "ours"),
        [],
    )
    for command in (ours, [*ours, *FLOAT32]):
        times.append(timed(bench, command, "ours/history.csv")[0])
        reached = json.loads((bench.scratch / "ours/metrics.json").read_text())["mAP"]
        assert reached >= PEER_MAP, reached
    _, ends = timed(
        bench, bench.yolov5("train.py", *flags, "--epochs", PEER_EPOCHS), "yolov5/results.csv", 4 * times[0]
    )
    whole = ends[0] + (PEER_EPOCHS - 1) * (ends[-1] - ends[0]) / (len(ends) - 1)
    work = f"To mAP {PEER_MAP:.3f} on groceries; yolov5 reckoned from {len(ends)} of its {PEER_EPOCHS} epochs"
    print_row(work, times[0], [whole, None], times[1])
