"""The files that ``predict`` writes for a frame, beside its line in ``predictions.jsonl``."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from supermarket.errors import UserError
from supermarket.formats.images import read_header, read_image, write_image
from supermarket.formats.shapes import Shape
from supermarket.formats.yolo_labels import format_row
from supermarket.runtime.detections import Detections
from supermarket.runtime.frames import Frame
from supermarket.runtime.letterbox import resize
from supermarket.runtime.segmentation import Segmentation
from supermarket.runtime.sources import Source, Stream, is_video

PICTURES, MASKS, LABELS, CROPS = FOLDERS = ("pictures", "masks", "labels", "crops")
PREDICTIONS_FILE = "predictions.jsonl"
# Lists the folders that predict made, to tell them from a dataset's own masks and labels.
_OWN_FOLDERS_FILE = ".predicted"
_LONGEST_NAME = 60


def own_folders(folder: Path) -> set[str]:
    """The kinds of result that earlier runs wrote into an output folder."""
    listing = folder / _OWN_FOLDERS_FILE
    return {PICTURES, *(listing.read_text().split() if listing.exists() else ())}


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


class OutputFolder:
    """``kinds`` are those of ``FOLDERS`` to fill."""

    def __init__(self, folder: Path, sources: Sequence[Source], kinds: Collection[str], class_names: Sequence[str]):
        self.folder, self.kinds, self._stems = folder, kinds, _stems(sources)
        self._class_folders = _distinct([Path(_file_name(name)) for name in class_names], "2" * len(class_names))
        self._videos: dict[Source, tuple[cv2.VideoWriter, tuple[int, int]]] = {}
        self._claim(sources)
        if LABELS in kinds:
            (folder / LABELS).mkdir(exist_ok=True)
            (folder / "classes.txt").write_text("".join(f"{name}\n" for name in class_names), encoding="utf-8")

    def _claim(self, sources: Sequence[Source]) -> None:
        own = own_folders(self.folder)
        homes = {source.parent: source for source in sources if isinstance(source, Path)}
        for kind in self.kinds:
            target = self.folder / kind
            for home, source in homes.items():
                if home.resolve().is_relative_to(target.resolve()):
                    raise UserError(f"{source} lies in {target}, where {kind} are written. Choose another --out.")
            in_the_way = [*target.glob("[!.]*"), *(self.folder.glob("classes.txt") if kind == LABELS else ())]
            if kind not in own and in_the_way:
                raise UserError(f"{in_the_way[0]} is not from predict, and could be overwritten. Choose another --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        if new := set(self.kinds) - own:
            (self.folder / _OWN_FOLDERS_FILE).write_text("\n".join(sorted(own | new)))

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
            write_image(mask := self._path(MASKS, frame, ".png"), found.mask)
            line.update(mask=str(mask), classes=list(found.class_names))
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
        write_image(self._path(PICTURES, frame, ".jpg"), picture)
        return line, None

    def _write_labels(self, frame: Frame, found: Detections) -> None:
        size_wh = read_header(frame.image).upright_wh if isinstance(frame.image, Path) else frame.image.shape[1::-1]
        rows = zip(found.class_ids.tolist(), found.boxes.tolist(), strict=True)
        path = self._path(LABELS, frame, ".txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(format_row(class_id, Shape("", box), size_wh) for class_id, box in rows))

    def _write_crops(self, frame: Frame, found: Detections, image: np.ndarray) -> None:
        corners = np.hstack([np.floor(found.boxes[:, :2]), np.ceil(found.boxes[:, 2:])]).astype(int).tolist()
        for number, ((x0, y0, x1, y1), class_id) in enumerate(zip(corners, found.class_ids.tolist(), strict=True)):
            write_image(self._path(CROPS, frame, f"_{number}.jpg", self._class_folders[class_id]), image[y0:y1, x0:x1])

    def add_to_video(self, frame: Frame, picture: np.ndarray) -> None:
        if frame.source not in self._videos:
            if isinstance(frame.source, Path):
                self.close()  # Files come one after another.
            path = Path(f"{self.folder / PICTURES / self._stems[frame.source]}.mp4")
            path.parent.mkdir(parents=True, exist_ok=True)
            size_wh = (picture.shape[1] + picture.shape[1] % 2, picture.shape[0] + picture.shape[0] % 2)
            writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), frame.fps, size_wh)
            if not writer.isOpened():
                raise UserError(f"Cannot write the video {path}. Choose another --out, or pass --no-images.")
            self._videos[frame.source] = writer, size_wh
        writer, size_wh = self._videos[frame.source]
        writer.write(resize(picture, size_wh))

    def close(self) -> None:
        while self._videos:
            self._videos.popitem()[1][0].release()
