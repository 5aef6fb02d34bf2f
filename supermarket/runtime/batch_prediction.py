"""Predicting many sources into an output folder."""

import json
import logging
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from supermarket.formats.images import UnreadableImageError, read_image
from supermarket.parallel import map_in_threads
from supermarket.progress import track
from supermarket.runtime.detection_predictor import DetectionPredictor
from supermarket.runtime.frames import Frame, LiveFrames, video_frames
from supermarket.runtime.outputs import CROPS, PICTURES, PREDICTIONS_FILE, OutputFolder
from supermarket.runtime.predictor import Photo, Predictor
from supermarket.runtime.sources import Source, Stream, is_video

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    frames: int = 0
    boxes: int = 0
    unreadable: list[str] = field(default_factory=list)


def predict_sources(
    predictor: Predictor[Any],
    sources: Sequence[Source],
    out: Path,
    kinds: Collection[str],
    max_frames: int | None = None,
) -> Outcome:
    """Write ``predictions.jsonl`` and the folders in ``kinds``. An unreadable source is named and passed over."""
    outcome, files = Outcome(), [source for source in sources if isinstance(source, Path)]
    live = LiveFrames([source for source in sources if isinstance(source, Stream)])
    total = len(files) if len(files) == len(sources) and not any(map(is_video, files)) else max_frames
    with (
        # Interrupting is how a run on streams ends.
        suppress(*[KeyboardInterrupt] * (len(files) < len(sources))),
        closing(OutputFolder(out, sources, kinds, predictor.class_names)) as output,
        closing(live.frames()) as live_frames,
        # backslashreplace writes a file name that is not UTF-8 as the JSON escapes that lead back to it.
        (out / PREDICTIONS_FILE).open("w", buffering=1, encoding="utf-8", errors="backslashreplace") as lines,
    ):

        def write(frame: Frame, found: Any) -> tuple[Frame, dict[str, Any], Any]:
            return frame, *output.write(frame, found)

        stored = islice(
            _predict_files(predictor, files, outcome.unreadable, PICTURES in kinds or CROPS in kinds), max_frames
        )
        # A live frame is never queued, so that each result is as fresh as it can be.
        written = chain(
            map_in_threads(lambda pair: write(*pair), stored) if kinds else (write(*pair) for pair in stored),
            (write(frame, predictor.result_of(frame.image)) for frame in live_frames),
        )
        for frame, line, picture in track(islice(written, max_frames), "Predicting", total):
            if line.get("capped"):
                cap = cast(DetectionPredictor, predictor).protocol.max_boxes
                logger.warning("%s reached the cap of %d boxes; raise --max-boxes or --conf.", frame.source, cap)
            lines.write(json.dumps(line, ensure_ascii=False) + "\n")
            if picture is not None:
                output.add_to_video(frame, picture)
            outcome.frames += 1
            outcome.boxes += len(line.get("boxes", ()))
    outcome.unreadable += live.failures
    return outcome


def _predict_files(
    predictor: Predictor[Any], files: Sequence[Path], unreadable: list[str], needs_pixels: bool
) -> Iterator[tuple[Frame, Any]]:
    waiting: deque[Frame] = deque()

    def pass_over(source: Source, error: UnreadableImageError) -> None:
        logger.error("%s", error)
        unreadable.append(str(source))

    def read_once(file: Path) -> Path | np.ndarray:
        """For both the model and the picture. The predictor reports what cannot be read."""
        with suppress(UnreadableImageError):
            if not is_video(file) and predictor.decodes_whole(file):
                return read_image(file)
        return file

    def images() -> Iterator[Photo]:
        for file, photo in zip(files, map_in_threads(read_once, files) if needs_pixels else files, strict=True):
            try:
                for frame in video_frames(file) if is_video(file) else [Frame(file, photo)]:
                    waiting.append(frame)
                    yield frame.image
            except UnreadableImageError as error:
                pass_over(file, error)

    for found in predictor.attempts(images()):
        frame = waiting.popleft()
        if isinstance(found, UnreadableImageError):
            pass_over(frame.source, found)
        else:
            yield frame, found
