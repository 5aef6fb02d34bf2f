"""Frames of videos, and the newest frames of cameras and streams."""

import logging
import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images.reading import UnreadableImageError
from supermarket.runtime.sources.cameras import open_camera, why_camera_fails
from supermarket.runtime.sources.finding import Source, Stream, stream_named
from supermarket.support.host import SharedChange

logger = logging.getLogger(__name__)
_TIMEOUT_MS = 10_000
_FIRST_WAIT_S = 0.2
_MAX_WAIT_S = 5.0
_USUAL_FPS = 25.0
_OPENCV_SILENT = 0
_FFMPEG_LEVEL_VARIABLE = "OPENCV_FFMPEG_LOGLEVEL"
_FFMPEG_SILENT = "-8"
# Transport and raw streams state no length, so only the server can tell a finished one from a camera's.
_SUFFIXES_WITHOUT_LENGTH = (".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".h264", ".264", ".h265", ".265", ".hevc")


@dataclass(frozen=True, eq=False)
class Frame:
    """A photo, or one frame of a video or a stream.

    ``image`` is a photo's path, or upright ``(height, width, 3)`` uint8 BGR pixels. ``index`` counts a source's frames
    from 0, and is ``None`` for a photo. ``time`` is seconds into a video, or Unix time for a stream.
    """

    source: Source
    image: Path | np.ndarray
    index: int | None = None
    time: float = 0
    fps: float = _USUAL_FPS


@contextmanager
def _opencv_silenced() -> Iterator[None]:
    """FFmpeg and OpenCV would print a URL, with its password, when they fail."""
    opencv_logging: Any = getattr(cv2.utils, "logging", cv2)  # OpenCV 4.11 has the functions at the top.
    with ExitStack() as undo:
        undo.callback(opencv_logging.setLogLevel, opencv_logging.getLogLevel())
        opencv_logging.setLogLevel(_OPENCV_SILENT)
        if _FFMPEG_LEVEL_VARIABLE not in os.environ:
            undo.callback(os.environ.pop, _FFMPEG_LEVEL_VARIABLE, None)
            os.environ[_FFMPEG_LEVEL_VARIABLE] = _FFMPEG_SILENT
        yield


# These settings are the whole process's, so they last only while a stream is being read.
_SILENCE = SharedChange(_opencv_silenced)


@contextmanager
def _opened(stream: Stream) -> Iterator[cv2.VideoCapture]:
    if isinstance(stream.address, int):
        capture = open_camera(stream.address)
    else:
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
        capture = cv2.VideoCapture(stream.address, cv2.CAP_FFMPEG, timeouts)
    try:
        yield capture
    finally:
        capture.release()


def _images(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while True:
        is_read, image = capture.read()
        if not is_read:
            return
        yield image


def _sensible_fps(stated: float) -> float:
    return stated if 0.01 < stated <= 240 else _USUAL_FPS


def video_frames(source: Source | str) -> Generator[Frame, None, None]:
    """The upright frames of a finished video, in a file or at a URL.

    Of a damaged one it gives the sound frames, and then raises ``UnreadableImageError``.
    """
    from supermarket.runtime.sources.videos import VideoError, open_video  # PyAV is slow to import.

    if isinstance(source, str):
        source = stream_named(source) or Path(source)
    address = source.address if isinstance(source, Stream) else source
    try:
        with open_video(str(address)) as video:
            fps = _sensible_fps(video.fps)
            for index, seconds, image in video.frames():
                if seconds is None:
                    seconds = index / fps
                yield Frame(source, image, index, seconds, fps)
    except VideoError as error:
        raise UnreadableImageError(str(source), str(error)) from None


def _is_finished_video(stream: Stream, capture: cv2.VideoCapture) -> bool:
    if not str(stream.address).startswith("http"):
        return False
    if capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1:
        return True
    if not str(stream.address).partition("?")[0].lower().endswith(_SUFFIXES_WITHOUT_LENGTH):
        return False
    from supermarket.runtime.sources.videos import has_known_size

    return has_known_size(str(stream.address))


def _why_unreadable(stream: Stream) -> str:
    if isinstance(stream.address, int):
        return why_camera_fails(stream.address)
    return "Check that it is on, and its address and password."


class LiveFrames:
    """Reads each stream in a thread and keeps only its newest frame, so that a slow model never falls behind.

    A stream that is cut is opened again, for as long as it takes. A URL of a photo or a finished video ends.
    ``failures`` lists the names of the streams that could not be read.
    """

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._streams = streams
        self._running = len(streams)
        self._newest: dict[Source, Frame] = {}
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self.failures: list[str] = []

    def stop(self) -> None:
        """End ``frames``. Any thread may call this."""
        with self._changed:
            self._stopped.set()
            self._changed.notify_all()

    def frames(self) -> Generator[Frame, None, None]:
        """Start reading, and yield each stream's newest frame in turn, until all have ended or ``stop`` is called."""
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
            with _SILENCE:
                self._follow(stream)
        except Exception as error:  # In a thread it would go unnoticed, and its text may hold the URL.
            self.failures.append(stream.name)
            if isinstance(error, UserError):
                logger.error("%s", error)
            else:
                logger.error("Cannot read %s: %s.", stream.name, type(error).__name__)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _follow(self, stream: Stream) -> None:
        """Offer a stream's frames until it ends or is stopped, and open it again whenever it is cut."""
        count = 0
        wait_s = 0.0
        while not self._stopped.wait(wait_s):
            earlier_count = count
            with _opened(stream) as capture:
                if count == 0 and _is_finished_video(stream, capture):
                    capture.release()
                    self._read_whole(stream)
                    return
                fps = _sensible_fps(capture.get(cv2.CAP_PROP_FPS))
                for image in _images(capture):
                    if earlier_count > 0 and count == earlier_count:
                        logger.info("%s is back.", stream.name)
                    if not self._offer(Frame(stream, image, count, time.time(), fps), keep_all=False):
                        return
                    count += 1
            if count == 0:
                raise UserError(f"Cannot read {stream.name}. {_why_unreadable(stream)}")
            if count == 1 and earlier_count == 0:  # The URL is a photo's.
                return
            if count > earlier_count:
                logger.warning("%s was cut. Reconnecting.", stream.name)
                wait_s = _FIRST_WAIT_S
            else:
                wait_s = min(2 * wait_s, _MAX_WAIT_S)

    def _read_whole(self, stream: Stream) -> None:
        with closing(video_frames(stream)) as frames:
            for frame in frames:
                if not self._offer(replace(frame, time=time.time()), keep_all=True):
                    return

    def _offer(self, frame: Frame, keep_all: bool) -> bool:
        """Make a frame its stream's newest, and return whether to go on. ``keep_all`` waits until the last is taken."""
        with self._changed:
            if keep_all:
                self._changed.wait_for(lambda: frame.source not in self._newest or self._stopped.is_set())
            self._newest[frame.source] = frame
            self._changed.notify_all()
        return not self._stopped.is_set()
