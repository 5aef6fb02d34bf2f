"""The files that ``predict`` writes: ``predictions.jsonl``, pictures, videos, masks, labels and crops."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from supermarket.formats.images.reading import encode_image, read_image
from supermarket.output import Output
from supermarket.runtime.outputs.videos import VideoFile
from supermarket.runtime.predictors.result import CROPS, LABELS, PICTURES, Prediction
from supermarket.runtime.sources.finding import Source, Stream, is_video
from supermarket.runtime.sources.frames import Frame
from supermarket.support.files import replacing

PREDICTIONS_FILE, CLASSES_FILE = "predictions.jsonl", "classes.txt"
# A stream's video starts anew at this size, and only the part before is kept.
MAX_STREAM_VIDEO_BYTES = 250_000_000
_MAX_NAME_LENGTH = 60


def result_names(kinds: Collection[str]) -> list[str]:
    """The names of all the folders and files that a run writes, if it fills the folders in ``kinds``."""
    if LABELS in kinds:
        return [*kinds, CLASSES_FILE, PREDICTIONS_FILE]
    return [*kinds, PREDICTIONS_FILE]


def needs_pixels(kinds: Collection[str]) -> bool:
    """Whether a photo must be decoded to fill the folders in ``kinds``."""
    return PICTURES in kinds or CROPS in kinds


def _file_name(text: str) -> str:
    return re.sub(r"[^\w -]+", "_", text).strip("_ ")[:_MAX_NAME_LENGTH] or "_"


def _distinct(wanted: Sequence[Path], tags: Sequence[str]) -> list[Path]:
    """The ``wanted`` paths, with its tag added to each that repeats an earlier one, even in other letter case."""
    paths = []
    taken = set()
    for path, tag in zip(wanted, tags, strict=True):
        while str(path).casefold() in taken:
            path = path.with_name(f"{path.name}_{tag}")
        taken.add(str(path).casefold())
        paths.append(path)
    return paths


def _stems(sources: Sequence[Source]) -> dict[Source, Path]:
    """A relative path without a suffix for each source's results. A file keeps its path below the common folder."""
    folders = [source.parent for source in sources if isinstance(source, Path)]
    common = os.path.commonpath(folders) if folders else ""
    wanted, tags = [], []
    for index, source in enumerate(sources):
        if isinstance(source, Stream):
            wanted.append(Path(_file_name(source.name)))
            tags.append(str(index))
        else:
            wanted.append(source.relative_to(common).with_suffix(""))
            tags.append(source.suffix[1:])
    parents = {parent for path in wanted for parent in path.parents}
    stems = {}
    for source, stem, tag in zip(sources, _distinct(wanted, tags), tags, strict=True):
        # A video's frames lie in a folder of its stem, which must not be one that holds other results.
        if stem in parents and is_video(source):
            stem = stem.with_name(f"{stem.name}_{tag}_frames")
        stems[source] = stem
    return stems


class Written(NamedTuple):
    """A frame's ``line`` of ``predictions.jsonl`` and, if it goes into a video, its BGR picture."""

    line: dict[str, Any]
    video_picture: np.ndarray | None


class ResultWriter(ExitStack):
    """Writes ``predictions.jsonl`` and fills the folders in ``kinds``, within a ``with`` block.

    The results of files replace the earlier ones once the block succeeds. With a stream among the ``sources`` there is
    no end to wait for, so the earlier results go at once, and the new ones can be read as they come.
    """

    def __init__(self, output: Output, sources: Sequence[Source], kinds: Collection[str], class_names: Sequence[str]):
        super().__init__()
        self.output = output
        self.kinds = kinds
        self._class_names = class_names
        self._is_live = any(isinstance(source, Stream) for source in sources)
        self._stems = _stems(sources)
        self._class_folders = _distinct([Path(_file_name(name)) for name in class_names], ["2"] * len(class_names))
        self._videos: dict[Source, VideoFile] = {}

    def __enter__(self) -> "ResultWriter":
        with ExitStack() as opening:
            if self._is_live:
                self.output.clear()
                opening.enter_context(self.output.in_place())
                self.folder = self.output.folder
                self.output.begin(self.folder / PREDICTIONS_FILE)
                opening.callback(self.output.finish, self.folder / PREDICTIONS_FILE)
            else:
                self.folder = opening.enter_context(self.output.staged())
            # backslashreplace writes a file name that is not UTF-8 as the JSON escapes that lead back to it.
            lines = (self.folder / PREDICTIONS_FILE).open("w", buffering=1, encoding="utf-8", errors="backslashreplace")
            self._lines = opening.enter_context(lines)
            opening.callback(self._close_videos)
            if LABELS in self.kinds:
                self._save(self.folder / CLASSES_FILE, "".join(f"{name}\n" for name in self._class_names).encode())
            self.push(opening.pop_all())
        return self

    def _save(self, path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self._is_live:
            self.output.write(path, content)
        else:
            path.write_bytes(content)

    def _path(self, kind: str, frame: Frame, ending: str, class_id: int | None = None) -> Path:
        folder = self.folder / kind
        if class_id is not None:
            folder /= self._class_folders[class_id]
        stem = self._stems[frame.source]
        if frame.index is not None:
            stem /= f"{frame.index:06d}"
        return Path(f"{folder / stem}{ending}")

    def write(self, frame: Frame, result: Prediction) -> Written:
        """Write a result's own files, and give what is left to add in order. Safe to call from several threads."""
        line: dict[str, Any] = {"image": str(frame.source)}
        if frame.index is not None:
            line.update(frame=frame.index, time=round(frame.time, 3))
        image = frame.image
        if isinstance(image, Path) and needs_pixels(self.kinds):
            image = read_image(image)
        for kind in self.kinds:
            if kind != PICTURES:
                line.update(self._write_files(kind, frame, result, image))
        line.update(result.to_dict())
        if PICTURES not in self.kinds or isinstance(image, Path):
            return Written(line, None)
        if frame.index is not None:
            # A legend's height varies, and a video's must not.
            return Written(line, result.drawn_on(image, with_legend=False))
        self._save(self._path(PICTURES, frame, ".jpg"), encode_image(result.drawn_on(image), ".jpg"))
        return Written(line, None)

    def _write_files(self, kind: str, frame: Frame, result: Prediction, image: Path | np.ndarray) -> dict[str, str]:
        """Write a result's files in the folder ``kind``, and give the final paths of those that its line names."""
        named = {}
        for file in result.files_for(kind, image):
            path = self._path(kind, frame, file.ending, file.class_id)
            self._save(path, file.content)
            if file.line_key:
                named[file.line_key] = str(self.output.folder / path.relative_to(self.folder))
        return named

    def add_line(self, line: dict[str, Any]) -> None:
        """Append a line to ``predictions.jsonl``."""
        self._lines.write(json.dumps(line, ensure_ascii=False) + "\n")

    def add_to_video(self, frame: Frame, picture: np.ndarray) -> None:
        """Append a BGR picture to the video of the frame's source, which its first picture starts."""
        if frame.source not in self._videos:
            if isinstance(frame.source, Path):
                self._close_videos()  # Files come one after another.
            path = Path(f"{self.folder / PICTURES / self._stems[frame.source]}.mp4")
            if self._is_live:
                self.output.begin(path)
            self._videos[frame.source] = VideoFile(path, picture, frame.fps)
        video = self._videos[frame.source]
        video.add(picture)
        if isinstance(frame.source, Stream) and video.path.stat().st_size >= MAX_STREAM_VIDEO_BYTES:
            self._close_video(frame.source)
            with replacing(video.path.with_suffix(".earlier.mp4")) as scratch:
                video.path.rename(scratch)

    def _close_video(self, source: Source) -> None:
        video = self._videos.pop(source)
        video.close()
        if self._is_live:
            self.output.finish(video.path)

    def _close_videos(self) -> None:
        with ExitStack() as closing:  # One that fails must not leave the others unplayable.
            for source in self._videos:
                closing.callback(self._close_video, source)
