"""The monitor's false alarms, its delay after each kind of fault, and its cost on top of inference.

Frames are drawn demo shelves, for a bundle trained on `data demo --products 19`, or else the photos of --normal and
--unfamiliar. They are played as a camera that moves between shelves, and as one that is fixed.
"""

import argparse
import json
import logging
import shutil
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

import supermarket
from supermarket.datasets.demo.catalogue import shelf_shares
from supermarket.datasets.demo.scene import draw_scene
from supermarket.formats.images import images_under, read_image, write_image
from supermarket.memory import keep_freed_memory
from supermarket.monitor.service import monitor
from supermarket.monitor.settings import Settings

Frames = Iterator[np.ndarray]
NORMAL_FRAMES, FAULTY_FRAMES = 2000, 60
random = np.random.default_rng(7)


def drawn(products: int, launched: int = 0) -> Frames:
    return (draw_scene(random, shares=shelf_shares(products, launched)).image for _ in count())


def sampled(folder: Path) -> Frames:
    photos = list(images_under(folder))
    return (read_image(photos[random.integers(len(photos))]) for _ in count())


def filmed(image: np.ndarray) -> np.ndarray:
    """With a sensor's noise and a flicker of light."""
    noise = random.integers(-3, 4, (*image.shape[:2], 1))
    return (image * random.uniform(0.95, 1.05) + noise).clip(0, 255).astype(np.uint8)


def fixed(frames: Frames) -> Frames:
    shelf = next(frames)
    return (shelf for _ in count())


def with_shoppers(frames: Frames) -> Frames:
    """Someone hides a fifth of the first frame's shelf, a tenth of the time."""
    for shelf in fixed(frames):
        frame, fifth = shelf.copy(), shelf.shape[1] // 5
        if random.random() < 0.1:
            frame[:, (left := random.integers(4 * fifth)) : left + fifth] = random.integers(30, 120, 3)
        yield frame


def played(bundle: Path, folder: Path, frames: Frames, amount: int) -> Settings:
    """Put frames where the monitor in ``folder`` takes them from."""
    shutil.rmtree(folder / "frames", ignore_errors=True)
    batch = time.time_ns()
    for index, frame in enumerate(islice(frames, amount)):
        write_image(folder / "frames" / f"{batch}_{index:05d}.jpg", frame)
    return Settings(folder, str(bundle), {"camera": "frames"}, port=0)


def first_alarm(settings: Settings) -> str:
    """After how many of the latest frames it came, and why."""
    with closing(sqlite3.connect(settings.folder / "monitor_state/history.sqlite")) as history:
        alarm = history.execute("SELECT time, details FROM events WHERE kind = 'alarm'").fetchone()
        if alarm is None:
            return "no alarm"
        (frames,) = history.execute("SELECT count(*) FROM frames WHERE time <= ?", alarm[:1]).fetchone()
    kinds = ", ".join(anomaly["kind"] for anomaly in json.loads(alarm[1])["anomalies"])
    return f"alarm at frame {frames - NORMAL_FRAMES} ({kinds})"


def delays(bundle: Path, normal: Frames, unfamiliar: Frames, scratch: Path) -> None:
    settings = played(bundle, scratch / "normal", map(filmed, normal), NORMAL_FRAMES)
    monitor(settings, once=True)
    print(f"  {NORMAL_FRAMES} normal frames: {first_alarm(settings)}")
    faults: dict[str, Frames] = {
        "blur": (filmed(cv2.GaussianBlur(frame, None, max(frame.shape) / 250)) for frame in normal),
        "darkness": (filmed(frame * 0.3) for frame in normal),
        "frozen camera": fixed(normal),
        "covered lens": (filmed(frame * 0.1 + 120) for frame in normal),
        "unfamiliar products": map(filmed, unfamiliar),
    }
    for name, frames in faults.items():
        shutil.copytree(scratch / "normal/monitor_state", scratch / name / "monitor_state")
        monitor(faulty := played(bundle, scratch / name, frames, FAULTY_FRAMES), once=True)
        print(f"  {name}: {first_alarm(faulty)}", flush=True)


def cost(bundle: Path, folder: Path) -> None:
    """Per frame, all that the loop does against a bare loop over the same files. Start-up is left out of both."""
    photos, predictor = sorted(images_under(folder / "frames")), supermarket.load(bundle)

    def monitored() -> float:
        shutil.rmtree(folder / "monitor_state")
        monitor(Settings(folder, str(bundle), {"camera": "frames"}, port=0), once=True)
        with closing(sqlite3.connect(folder / "monitor_state/history.sqlite")) as history:
            return history.execute("SELECT (max(time) - min(time)) / (count(*) - 1) FROM frames").fetchone()[0]

    def bare() -> float:
        started = time.perf_counter()
        for photo in photos:
            predictor(photo)
        return (time.perf_counter() - started) / len(photos)

    pairs = [(bare(), monitored()) for _ in range(3)]
    alone, watched = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(
        f"{alone:.2f} ms a frame alone, {watched:.2f} ms monitored: {watched / alone - 1:+.1%}, on {predictor.runs_on}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=lambda text: Path(text).absolute())
    parser.add_argument("--normal", type=Path, help="photos like the training data, but not of it")
    parser.add_argument("--unfamiliar", type=Path, help="photos of products that the model does not know")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    keep_freed_memory()
    normal = sampled(arguments.normal) if arguments.normal else drawn(19)
    unfamiliar = sampled(arguments.unfamiliar) if arguments.unfamiliar else drawn(24, launched=5)
    with tempfile.TemporaryDirectory() as scratch:
        for name, camera in (("moving", iter), ("fixed", with_shoppers)):
            print(f"A {name} camera:")
            delays(arguments.bundle, camera(normal), camera(unfamiliar), Path(scratch, name))
        cost(arguments.bundle, Path(scratch, "moving/normal"))


if __name__ == "__main__":
    main()
