"""Frames of videos, and the newest frames of cameras and streams."""

import logging
import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images import UnreadableImageError
from supermarket.runtime.sources import Source, Stream

logger = logging.getLogger(__name__)
_TIMEOUT_MS = 10_000
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.2, 5.0
_USUAL_FPS = 25.0


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo, as its path or pixels, or a numbered frame. ``time`` is seconds into a video, or Unix time."""

    source: Source
    image: Path | np.ndarray
    index: int | None = None
    time: float = 0
    fps: float = _USUAL_FPS


@contextmanager
def _opened(source: Source) -> Iterator[cv2.VideoCapture]:
    # FFmpeg and OpenCV would print a URL, with its password, when they fail.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    address = source.address if isinstance(source, Stream) else str(source)
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
    capture = cv2.VideoCapture(*([address] if isinstance(address, int) else [address, cv2.CAP_FFMPEG, timeouts]))
    try:
        yield capture
    finally:
        capture.release()


def _images(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (read := capture.read())[0]:
        yield read[1]


def _fps(capture: cv2.VideoCapture) -> float:
    stated = capture.get(cv2.CAP_PROP_FPS)
    return stated if 0.01 < stated <= 240 else _USUAL_FPS


def video_frames(path: Path) -> Iterator[Frame]:
    with _opened(path) as capture:
        fps, count, seconds = _fps(capture), 0, 0.0
        for count, image in enumerate(_images(capture), start=1):
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield Frame(path, image, count - 1, seconds, fps)
        stated = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    if not count:
        raise UnreadableImageError(path, "it is truncated, damaged or not a video")
    # Containers give only about the right count, and phones vary their rate.
    if max(count, seconds * fps) < 0.9 * stated - fps:
        raise UnreadableImageError(path, f"it ends after {count} of its {stated:.0f} frames")


class LiveFrames:
    """Reads each stream in a thread and keeps only its newest frame, so that a slow model never falls behind.

    A stream that is cut is opened again, for as long as it takes. A URL of a photo or a finished video ends.
    """

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams, self._running = streams, len(streams)
        self._newest: dict[Source, Frame] = {}
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self.failures: list[str] = []

    def stop(self) -> None:
        """Ends ``frames``, from any thread."""
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def frames(self) -> Generator[Frame, None, None]:
        readers = [threading.Thread(target=self._read, args=[stream], daemon=True) for stream in self._streams]
        for reader in readers:
            reader.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or not self._running)
                    if not self._newest:
                        return
                    # The stream that has waited longest.
                    frame = self._newest.pop(next(iter(self._newest)))
                    self._changed.notify_all()
                yield frame
        finally:
            self.stop()
            for reader in readers:
                reader.join(_TIMEOUT_MS / 1000 + 1)

    def _read(self, stream: Stream) -> None:
        try:
            self._follow(stream)
        except (UserError, cv2.error) as error:
            self.failures.append(stream.name)
            logger.error("%s", error if isinstance(error, UserError) else f"Cannot read {stream.name}.")
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _follow(self, stream: Stream) -> None:
        count, wait = 0, 0.0
        while not self._stopped.wait(wait):
            with _opened(stream) as capture:
                is_finite = str(stream.address).startswith("http") and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1
                before, fps = count, _fps(capture)
                for image in _images(capture):
                    if count == before > 0:
                        logger.info("%s is back.", stream.name)
                    if not self._offer(Frame(stream, image, count, time.time(), fps), keep_all=is_finite):
                        return
                    count += 1
            if not count:
                raise UserError(f"Cannot read {stream.name}. Check that it is on, and its address and password.")
            if is_finite or (count == 1 and not before):
                return
            if count > before:
                logger.warning("%s was cut. Reconnecting.", stream.name)
            wait = _FIRST_WAIT_S if count > before else min(2 * wait, _LONGEST_WAIT_S)

    def _offer(self, frame: Frame, keep_all: bool) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not keep_all or frame.source not in self._newest or self._stopped.is_set())
            self._newest[frame.source] = frame
            self._changed.notify_all()
        return not self._stopped.is_set()
