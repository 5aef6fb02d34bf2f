"""The files that ``predict`` writes: ``predictions.jsonl``, pictures, videos, masks, labels and crops."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from supermarket.formats.images.reading import read_header, read_image
from supermarket.formats.readers.common.yolo_labels import format_row
from supermarket.formats.shapes import Shape
from supermarket.output import Output
from supermarket.runtime.outputs.videos import VideoFile
from supermarket.runtime.predictors.detections import Detections
from supermarket.runtime.predictors.segmentation import Segmentation
from supermarket.runtime.sources.finding import Source, Stream, is_video
from supermarket.runtime.sources.frames import Frame
from supermarket.support.files import replacing

PICTURES, MASKS, LABELS, CROPS = FOLDERS = ("pictures", "masks", "labels", "crops")
PREDICTIONS_FILE, CLASSES_FILE = "predictions.jsonl", "classes.txt"
# A stream's video starts anew at this size, and only the part before is kept.
MAX_STREAM_VIDEO_BYTES = 250_000_000
_LONGEST_NAME = 60


def result_names(kinds: Collection[str]) -> list[str]:
    """The folders and files that a run writes for these ``kinds`` of ``FOLDERS``."""
    return [*kinds, *([CLASSES_FILE] if LABELS in kinds else []), PREDICTIONS_FILE]


def _file_name(text: str) -> str:
    return re.sub(r"[^\w -]+", "_", text).strip("_ ")[:_LONGEST_NAME] or "_"


def _distinct(wanted: Sequence[Path], tags: Sequence[str]) -> list[Path]:
    """Also on a file system that ignores case."""
    paths, taken = [], set()
    for path, tag in zip(wanted, tags, strict=True):
        while str(path).casefold() in taken:
            path = path.with_name(f"{path.name}_{tag}")
        taken.add(str(path).casefold())
        paths.append(path)
    return paths


def _stems(sources: Sequence[Source]) -> dict[Source, Path]:
    """A file keeps its path from the files' common folder, so that few stems need changing to differ."""
    folders = [source.parent for source in sources if isinstance(source, Path)]
    common = os.path.commonpath(folders) if folders else ""
    wanted = [
        Path(_file_name(source.name)) if isinstance(source, Stream) else source.relative_to(common).with_suffix("")
        for source in sources
    ]
    tags = [source.suffix[1:] if isinstance(source, Path) else str(index) for index, source in enumerate(sources)]
    # A video's frames lie in a folder of its stem, which must not be one that holds other results.
    parents = {parent for path in wanted for parent in path.parents}
    stems = _distinct(wanted, tags)
    return {
        source: stem.with_name(f"{stem.name}_{tag}_frames") if stem in parents and is_video(source) else stem
        for source, stem, tag in zip(sources, stems, tags, strict=True)
    }


class ResultWriter(ExitStack):
    """Fills those of ``FOLDERS`` that are in ``kinds``, within a ``with`` block.

    The results of files replace the earlier ones once the block succeeds. With a stream among the ``sources`` there is
    no end to wait for, so the earlier results go at once, and the new ones can be read as they come.
    """

    def __init__(self, output: Output, sources: Sequence[Source], kinds: Collection[str], class_names: Sequence[str]):
        super().__init__()
        self.output, self.kinds, self._class_names = output, kinds, class_names
        self._is_live = any(isinstance(source, Stream) for source in sources)
        self._stems = _stems(sources)
        self._class_folders = _distinct([Path(_file_name(name)) for name in class_names], "2" * len(class_names))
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

    def _save_image(self, path: Path, image: np.ndarray) -> None:
        self._save(path, cv2.imencode(path.suffix, image)[1].tobytes())

    def _path(self, kind: str, frame: Frame, ending: str, within: Path | str = "") -> Path:
        stem = self._stems[frame.source] if frame.index is None else self._stems[frame.source] / f"{frame.index:06d}"
        return Path(f"{self.folder / kind / within / stem}{ending}")

    def write(self, frame: Frame, found: Detections | Segmentation) -> tuple[dict[str, Any], np.ndarray | None]:
        """The frame's line and, if it goes into a video, its picture. Safe to call from several threads."""
        line: dict[str, Any] = {"image": str(frame.source)}
        if frame.index is not None:
            line.update(frame=frame.index, time=round(frame.time, 3))
        image = frame.image
        if isinstance(image, Path) and (PICTURES in self.kinds or CROPS in self.kinds):
            image = read_image(image)
        if isinstance(found, Segmentation):
            self._save_image(mask := self._path(MASKS, frame, ".png"), found.mask)
            line.update(mask=str(self.output.folder / mask.relative_to(self.folder)), classes=list(found.class_names))
        else:
            line.update(found.to_dict(), **({"capped": True} if found.capped else {}))
            if LABELS in self.kinds:
                self._write_labels(frame, found)
            if CROPS in self.kinds and isinstance(image, np.ndarray):
                self._write_crops(frame, found, image)
        if PICTURES not in self.kinds or isinstance(image, Path):
            return line, None
        # A legend's height varies, and a video's must not.
        picture = found.drawn_on(image, with_legend=frame.index is None)
        if frame.index is not None:
            return line, picture
        self._save_image(self._path(PICTURES, frame, ".jpg"), picture)
        return line, None

    def _write_labels(self, frame: Frame, found: Detections) -> None:
        size_wh = read_header(frame.image).upright_wh if isinstance(frame.image, Path) else frame.image.shape[1::-1]
        rows = zip(found.class_ids.tolist(), found.boxes.tolist(), strict=True)
        text = "".join(format_row(class_id, Shape("", box), size_wh) for class_id, box in rows)
        self._save(self._path(LABELS, frame, ".txt"), text.encode())

    def _write_crops(self, frame: Frame, found: Detections, image: np.ndarray) -> None:
        corners = np.hstack([np.floor(found.boxes[:, :2]), np.ceil(found.boxes[:, 2:])]).astype(int).tolist()
        for number, ((x0, y0, x1, y1), class_id) in enumerate(zip(corners, found.class_ids.tolist(), strict=True)):
            self._save_image(
                self._path(CROPS, frame, f"_{number}.jpg", self._class_folders[class_id]), image[y0:y1, x0:x1]
            )

    def add_line(self, line: dict[str, Any]) -> None:
        self._lines.write(json.dumps(line, ensure_ascii=False) + "\n")

    def add_to_video(self, frame: Frame, picture: np.ndarray) -> None:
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
