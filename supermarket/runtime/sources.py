"""What the sources of ``predict`` stand for: photos, videos, cameras and streams."""

import glob
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.images import is_image_name
from supermarket.formats.paths import absolute, walk, written_path
from supermarket.formats.text_files import numbered_lines

logger = logging.getLogger(__name__)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".wmv", ".flv")
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)", re.DOTALL)
_SCHEMES = ("rtsp", "rtsps", "http", "https")
_CAMERA = re.compile(r"(?:/dev/video)?(\d{1,3})")
# Cameras take passwords and tokens under many names, so only the values of these are shown.
_SECRET_VALUE = re.compile(r"(?<!channel)(?<!subtype)(?<!camera)=[^&]*", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Stream:
    """A camera's number or a URL. Messages and outputs use only ``name``, which has no passwords."""

    address: int | str

    @property
    def name(self) -> str:
        url = _URL.fullmatch(str(self.address))
        if not url:
            return f"camera {self.address}"
        # People type passwords with any character unescaped, so an @ may end a login or lie within a value.
        before, at, after = url[2].rpartition("@")
        is_login = at and not re.match(r"[^:/?@]*(:\d+)?[/?].*=", before)
        return f"{url[1]}://{_SECRET_VALUE.sub('=***', after if is_login else url[2])}"

    def __repr__(self) -> str:
        return self.name


Source = Path | Stream


def stream_named(text: str) -> Stream | None:
    """The stream, if ``text`` is a URL or a camera's number."""
    if camera := _CAMERA.fullmatch(text):
        return Stream(int(camera[1]))
    if not (url := _URL.fullmatch(text.strip())):
        return None
    scheme = url[1].lower()
    stream = Stream(scheme + text.strip()[len(scheme) :])
    if scheme not in _SCHEMES:
        raise UserError(f"{stream.name} is not a stream that can be read: those start with {', '.join(_SCHEMES)}.")
    return stream


def is_video(source: Source) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def find_sources(texts: Iterable[str], skip_folders: Sequence[Path] = ()) -> list[Source]:
    """Each once, in a fixed order, paths absolute. A search passes over ``skip_folders``, where results lie."""
    sources: list[Source] = []
    for text in texts:
        is_list = text.lower().endswith(".txt") and not _URL.match(text) and absolute(text).is_file()
        sources += _listed_in(absolute(text), skip_folders) if is_list else _found(text, Path(), skip_folders)
    return list(dict.fromkeys(sources))


def _listed_in(listing: Path, skip_folders: Sequence[Path]) -> list[Source]:
    """A source on each line. Paths start at the list's folder or else at the current one."""
    sources: list[Source] = []
    for number, line in numbered_lines(listing):
        text = line.strip().strip('"')
        if not text.startswith("#"):
            text = text if _URL.match(text) else str(written_path(text))
            start = Path() if Path(text).exists() and not (listing.parent / text).exists() else listing.parent
            try:
                sources += _found(text, start, skip_folders)
            except UserError as error:
                raise UserError(f"{listing}, line {number}: {error}") from None
    if not sources:
        raise UserError(f"{listing} lists no sources.")
    return sources


def _found(text: str, start: Path, skip_folders: Sequence[Path]) -> Sequence[Source]:
    if not text.strip():
        raise UserError("The source is empty. Give a photo, a video, a folder, a quoted glob, a camera or a URL.")
    if _URL.fullmatch(text.strip()) and (stream := stream_named(text)):
        return [stream]
    pattern = Path(text).expanduser()
    path = absolute(start / pattern)
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [folder / name for folder, names in walk(path) for name in names]
    elif stream := stream_named(text):
        return [stream]
    else:
        files = sorted(absolute(start / match) for match in glob.glob(str(pattern), root_dir=start, recursive=True))
        if not files:
            shown = text.rpartition("@")[2] if ":" in text.rpartition("@")[0] else text  # A URL without its rtsp://
            raise UserError(f"{shown} is not a file or folder, and matches none as a glob.")
        files = list(filter(Path.is_file, files))
    for folder in skip_folders:
        if not path.is_relative_to(folder):
            files = [file for file in files if not file.is_relative_to(folder)]
    photos = [file for file in files if is_image_name(file.name)]
    videos = [file for file in files if is_video(file) and not file.name.startswith(".")]
    if photos and videos:  # Phones save a clip beside each photo.
        logger.info("Passing over %d videos among the photos of %s. Name them to predict them.", len(videos), text)
    if not (photos or videos):
        raise UserError(f"{text} holds no images (JPEG, PNG, BMP, TIFF or WebP) or videos.")
    return photos or videos
