"""The monitor's false alarms, its delay after each kind of fault, and its cost on top of inference.

Frames are drawn demo shelves, for a bundle trained on `data demo --products 19`, or else the photos of --normal and
--unfamiliar. They are played as a camera that moves between shelves, and as one that is fixed.
"""

import argparse
import json
import logging
import shutil
import sqlite3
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
from supermarket.formats.images.reading import images_under, read_image, write_image
from supermarket.monitor.service import monitor
from supermarket.monitor.settings import Settings, read_settings
from supermarket.monitor.tasks import MIN_SCORE
from supermarket.support.memory import keep_freed_memory

Frames = Iterator[np.ndarray]
NORMAL_FRAMES = 2000
FAULTY_FRAMES = 60
random = np.random.default_rng(7)


def drawn(products: int, launched: int = 0) -> Frames:
    """Endless demo shelves of so many ``products``, of which the last ``launched`` fill much of the shelf."""
    return (draw_scene(random, shares=shelf_shares(products, launched)).image for _ in count())


def sampled(folder: Path) -> Frames:
    """Endless photos of a folder, drawn at random."""
    photos = list(images_under(folder))
    return (read_image(photos[random.integers(len(photos))]) for _ in count())


def filmed(image: np.ndarray) -> np.ndarray:
    """The BGR picture with a sensor's noise and a flicker of light."""
    noise = random.integers(-3, 4, (*image.shape[:2], 1))
    return (image * random.uniform(0.95, 1.05) + noise).clip(0, 255).astype(np.uint8)


def fixed(frames: Frames) -> Frames:
    """The first of the frames, over and over."""
    shelf = next(frames)
    return (shelf for _ in count())


def with_shoppers(frames: Frames) -> Frames:
    """Someone hides a fifth of the first frame's shelf, a tenth of the time."""
    for shelf in fixed(frames):
        frame = shelf.copy()
        fifth = shelf.shape[1] // 5
        if random.random() < 0.1:
            colour = random.integers(30, 120, 3)
            left = random.integers(4 * fifth)
            frame[:, left : left + fifth] = colour
        yield frame


def played(bundle: Path, folder: Path, frames: Frames, amount: int) -> Settings:
    """Put so many frames where the monitor in ``folder`` takes them from, and return its settings."""
    shutil.rmtree(folder / "frames", ignore_errors=True)
    batch = time.time_ns()
    for index, frame in enumerate(islice(frames, amount)):
        write_image(folder / "frames" / f"{batch}_{index:05d}.jpg", frame)
    settings = {"bundle": str(bundle), "sources": {"camera": "frames"}, "port": 0}
    (folder / "monitor.yaml").write_text(json.dumps(settings))
    return read_settings(folder / "monitor.yaml")


def first_alarm(settings: Settings) -> str:
    """A line that says how many frames after the normal ones the first alarm came, and why."""
    with closing(sqlite3.connect(settings.state_folder / "history.sqlite")) as history:
        alarm = history.execute("SELECT time, details FROM events WHERE kind = 'alarm'").fetchone()
        if alarm is None:
            return "no alarm"
        (frames,) = history.execute("SELECT count(*) FROM frames WHERE time <= ?", alarm[:1]).fetchone()
    kinds = ", ".join(anomaly["kind"] for anomaly in json.loads(alarm[1])["anomalies"])
    return f"alarm at frame {frames - NORMAL_FRAMES} ({kinds})"


def delays(bundle: Path, normal: Frames, unfamiliar: Frames, scratch: Path) -> None:
    """Print whether normal frames raise an alarm, and how soon each kind of fault after them does."""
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
        faulty = played(bundle, scratch / name, frames, FAULTY_FRAMES)
        monitor(faulty, once=True)
        print(f"  {name}: {first_alarm(faulty)}", flush=True)


def cost(bundle: Path, folder: Path) -> None:
    """Print the time that the loop spent between inferences, and what its lower threshold adds to each.

    Both are taken frame by frame, since a machine's speed varies by more than this between two loops.
    """
    with closing(sqlite3.connect(folder / "monitor_state/history.sqlite")) as history:
        rows = np.array(history.execute("SELECT 1000 * time, milliseconds FROM frames").fetchall())
    between = (rows[-1, 0] - rows[0, 0]) / rows[1:, 1].sum() - 1
    plain = supermarket.load(bundle)
    predictors = [plain, plain.with_settings(conf=min(plain.box_filter.conf, MIN_SCORE))]
    seconds = [0.0, 0.0]
    for index, photo in enumerate(images_under(folder / "frames")):
        # They take turns to go first, since the second finds the photo in the cache.
        for which in (1, 0) if index % 2 else (0, 1):
            started = time.perf_counter()
            predictors[which](photo)
            seconds[which] += time.perf_counter() - started
    lower = seconds[1] / seconds[0] - 1
    print(f"On {plain.runs_on}, {1000 * seconds[0] / len(rows):.1f} ms a frame: {between:+.1%} between inferences")
    print(f"and {lower:+.1%} for the lower threshold, {(1 + between) * (1 + lower) - 1:+.1%} in all.")


def main() -> None:
    """Measure the bundle that the command line names."""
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
