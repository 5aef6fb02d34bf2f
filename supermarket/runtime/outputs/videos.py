"""The MP4 files that ``predict`` draws videos and streams into."""

from pathlib import Path

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.runtime.processing.letterbox import resize


class VideoFile:
    """An MP4 at ``path`` that takes BGR pictures, all at the size of the ``first``. It plays once it is closed."""

    def __init__(self, path: Path, first: np.ndarray, fps: float) -> None:
        height, width = first.shape[:2]
        self.path = path
        self._frames = 0
        self._size_wh = (width + width % 2, height + height % 2)  # The codec needs even sides.
        path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), fps, self._size_wh)
        if not self._writer.isOpened():
            raise self._failure()

    def add(self, picture: np.ndarray) -> None:
        """Append a ``(height, width, 3)`` BGR picture, scaled to the video's size."""
        self._writer.write(resize(picture, self._size_wh))
        self._frames += 1

    def close(self) -> None:
        """Finish the file. OpenCV hides failed writes, so it is opened again, and deleted if it is not whole."""
        self._writer.release()
        written = cv2.VideoCapture(str(self.path), cv2.CAP_FFMPEG)
        # Ctrl-C may have come between writing a frame and counting it.
        is_whole = written.isOpened() and written.get(cv2.CAP_PROP_FRAME_COUNT) >= self._frames
        written.release()
        if not is_whole:
            raise self._failure()

    def _failure(self) -> UserError:
        self.path.unlink(missing_ok=True)
        return UserError(
            f"Cannot write the video {self.path.name}. The disk may be full. Make room, or pass --no-images."
        )
