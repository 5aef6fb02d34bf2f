"""Time the rows of speed.py's first table in this checkout and in another, such as an earlier release's, in turns.

Both run in this environment. --data is as for speed.py. Linux only.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import absolute, warm_ms
from speed_inference import PEER_FORMATS, PHOTOS
from speed_table import Bench
from speed_training import DETECTORS, EPOCHS, timed

# A row's name, its rounds, and what measures it once in a folder of the given name.
Row = tuple[str, int, Callable[[str], float]]


def command(bench: Bench, *words: object) -> Callable[[str], float]:
    """``{side}`` in a word keeps the two checkouts' files apart."""
    return lambda side: bench.run(bench.ours(*(str(word).format(side=side) for word in words)))[0]


def warm_call(bench: Bench, model: object, side: str) -> float:
    opening = f"import supermarket; predict = supermarket.load({str(model).format(side=side)!r})"
    return warm_ms(sys.executable, opening, bench.scratch, bench.environment)


def training(bench: Bench, work: str, config: str, *flags: object, folder: str = "run") -> Iterator[Row]:
    second_epochs = {}

    def whole_run(side: str) -> float:
        words = bench.ours("train", config, *flags, "--epochs", EPOCHS, "--work-dir", f"{folder}_{side}")
        seconds, ends = timed(bench, words, f"{folder}_{side}/history.csv")
        second_epochs[side] = ends[1] - ends[0]
        return seconds

    yield f"`train` {work}", 1, whole_run
    if second_epochs:
        yield f"`train` {work}, its second epoch", 1, second_epochs.__getitem__


def training_rows(bench: Bench) -> Iterator[Row]:
    for size, img_size, batch, photos in (*DETECTORS, ("n", 224, 32, 2400)):
        flags = ["--data", bench.copy_of("groceries", photos, photos // 4), "--img-size", img_size]
        flags += ["--batch-size", batch, *(["--weights", bench.weights] if size == "n" else [])]
        config = f"configs/yolov5{size}_supermarket.py"
        yield from training(bench, f"{size}, {img_size} px, {photos} photos", config, *flags)


def segmentor_rows(bench: Bench) -> Iterator[Row]:
    flags = ["--data", bench.copy_of("gaps", 128, 24, outlines=True), "--img-size", 320]
    photos = bench.shelf_photos("photos", 148)
    for name in ("unet", "fcn"):
        yield from training(bench, name, f"configs/{name}_supermarket.py", *flags, folder=name)
        predict = command(bench, "predict", name + "_{side}/best.pth", photos, "--out", "out_{side}", "--no-images")
        yield f"`predict` {name}, 148 photos", 2, predict


def checkpoint_rows(bench: Bench) -> Iterator[Row]:
    for photos, rounds in ((64, 3), (640, 1)):
        data = bench.copy_of("coco64", 1, photos)
        yield (
            f"`test`, {photos} photos",
            rounds,
            command(bench, "test", bench.weights, "--data", data, "--out", "{side}"),
        )
    yield "`--help`", 15, command(bench, "predict", "--help")
    many = bench.shelf_photos("photos", PHOTOS)
    for work, rounds, flags in (
        ("one photo", 5, [bench.shelf_photos("one", 1)]),
        (f"{PHOTOS} photos", 2, [many, "--no-images"]),
        (f"{PHOTOS} photos, drawn", 2, [many]),
        ("30 photos of 12 megapixels", 3, [bench.shelf_photos("large", 30, twelve_megapixels=True), "--no-images"]),
    ):
        yield f"`predict`, {work}", rounds, command(bench, "predict", bench.weights, *flags, "--out", "out_{side}")
    yield "a warm call, in ms", 3, partial(warm_call, bench, bench.weights)


def back_end_rows(bench: Bench) -> Iterator[Row]:
    photos = bench.shelf_photos("photos", PHOTOS)
    for backend in PEER_FORMATS:
        bundle = backend + "_{side}"
        config = f"configs/deploy/{backend}.py"
        deploy = command(bench, "deploy", config, bench.weights, "--data", photos, "--work-dir", bundle)
        yield f"`deploy` to {backend}", 2, deploy
        predict = command(bench, "predict", bundle, photos, "--out", "out_{side}", "--no-images")
        yield f"`predict` on {backend}, {PHOTOS} photos", 2, predict
        yield f"a warm call on {backend}, in ms", 2, partial(warm_call, bench, bundle)


PARTS = {
    "training": training_rows,
    "segmentors": segmentor_rows,
    "checkpoint": checkpoint_rows,
    "backends": back_end_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=absolute, help="the other checkout")
    parser.add_argument("--data", type=absolute, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    checkouts = {"other": arguments.other, "this": Path(__file__).resolve().parents[1]}

    print("| Work | The other | This | Times the time |\n|---|---|---|---|")
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(), Path(), arguments.data, Path(scratch))
            for work, rounds, measure_once in PARTS[part](bench):
                times: dict[str, list[float]] = {side: [] for side in checkouts}
                for _ in range(rounds):
                    for side, checkout in checkouts.items():
                        bench.environment["PYTHONPATH"] = str(checkout)
                        times[side].append(measure_once(side))
                other, this = (statistics.median(times[side]) for side in checkouts)
                print(f"| {work} | {other:.3g} | {this:.3g} | {this / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
