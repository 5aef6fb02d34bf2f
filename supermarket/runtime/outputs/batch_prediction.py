"""Predicting many sources into an output folder."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from supermarket.formats.images.reading import UnreadableImageError, read_header, read_image
from supermarket.output import claim
from supermarket.runtime.outputs.writer import ResultWriter, Written, needs_pixels, result_names
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.photos import Photo
from supermarket.runtime.predictors.result import Prediction
from supermarket.runtime.sources.finding import Source, Stream, is_video
from supermarket.runtime.sources.frames import Frame, LiveFrames, video_frames
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
# A larger photo is decoded again for its picture, so that those which wait take little memory.
_MAX_QUEUED_PIXELS = 6_000_000


@dataclass
class Outcome:
    """How many photos or frames a run predicted, how many objects it found, and the sources that it could not read."""

    frames: int = 0
    objects: int = 0
    unreadable: list[str] = field(default_factory=list)


def predict_sources(
    predictor: Predictor[Any],
    sources: Sequence[Source],
    out: Path,
    kinds: Collection[str],
    max_frames: int | None = None,
) -> Outcome:
    """Predict up to ``max_frames`` photos or frames, and write ``predictions.jsonl`` and the folders in ``kinds``.

    A source that cannot be read is named and passed over. If none can be read, the earlier results in ``out`` stay.
    """
    outcome = Outcome()
    files = [source for source in sources if isinstance(source, Path)]
    streams = [source for source in sources if isinstance(source, Stream)]
    live = LiveFrames(streams)
    total = max_frames if streams or any(map(is_video, files)) else len(files)
    with (
        claim(out, "predict", result_names(kinds), photos=files) as output,
        # Interrupting is how a run on streams ends.
        suppress(KeyboardInterrupt) if streams else nullcontext(),
        closing(live.frames()) as live_frames,
    ):
        output.require_own()
        stored = _predict_files(predictor, files, outcome.unreadable, needs_pixels(kinds))
        # A live frame is never queued, so that each result is as fresh as it can be.
        fresh = ((frame, predictor.result_of(frame.image)) for frame in live_frames)
        results = islice(chain(stored, fresh), max_frames)
        if first := next(results, None):
            with ResultWriter(output, sources, kinds, predictor.class_names) as writer:
                in_threads = bool(kinds) and not streams
                _write_all(track(chain([first], results), "Predicting", total), writer, in_threads, outcome)
    outcome.unreadable += live.failures
    return outcome


def _write_all(
    results: Iterable[tuple[Frame, Prediction]], writer: ResultWriter, in_threads: bool, outcome: Outcome
) -> None:
    def write(predicted: tuple[Frame, Prediction]) -> tuple[Frame, Prediction, Written]:
        frame, result = predicted
        return frame, result, writer.write(frame, result)

    all_written = map_in_threads(write, results) if in_threads else (write(predicted) for predicted in results)
    with closing(all_written):  # No thread may write on after a failure.
        for frame, result, written in all_written:
            if result.warning:
                logger.warning("%s %s.", frame.source, result.warning)
            writer.add_line(written.line)
            if written.video_picture is not None:
                writer.add_to_video(frame, written.video_picture)
            outcome.frames += 1
            outcome.objects += result.object_count


def _predict_files(
    predictor: Predictor[Any], files: Sequence[Path], unreadable: list[str], with_pixels: bool
) -> Iterator[tuple[Frame, Prediction]]:
    """Each photo and video frame with its result. Files that cannot be read are added to ``unreadable``."""
    waiting: deque[Frame] = deque()

    def pass_over(source: Source, error: UnreadableImageError) -> None:
        logger.error("%s", error)
        unreadable.append(str(source))

    def read_once(file: Path) -> Path | np.ndarray:
        """A photo's pixels, for both the model and the picture, or else its path. The predictor reports damage."""
        with suppress(UnreadableImageError):
            if not is_video(file) and math.prod(read_header(file).upright_wh) < _MAX_QUEUED_PIXELS:
                return read_image(file)
        return file

    def images() -> Iterator[Photo]:
        photos = map_in_threads(read_once, files) if with_pixels else files
        for file, photo in zip(files, photos, strict=True):
            try:
                for frame in video_frames(file) if is_video(file) else [Frame(file, photo)]:
                    waiting.append(frame)
                    yield frame.image
            except UnreadableImageError as error:
                pass_over(file, error)

    for found in predictor.attempts(images(), copy=False):
        frame = waiting.popleft()
        if isinstance(found, UnreadableImageError):
            pass_over(frame.source, found)
        else:
            yield frame, found
