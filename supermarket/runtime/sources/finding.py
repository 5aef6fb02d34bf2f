"""What the sources of ``predict`` stand for: photos, videos, cameras and streams."""

import glob
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from supermarket.errors import UserError
from supermarket.formats.images.reading import is_image_name
from supermarket.formats.paths import absolute, is_system_folder, walk, written_path
from supermarket.formats.readers.common.text_files import numbered_lines
from supermarket.runtime.sources.stream_names import shown_address

logger = logging.getLogger(__name__)
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".avi", ".divx", ".mkv", ".webm", ".ogv", ".flv",
    ".asf", ".wmv", ".mpg", ".mpeg", ".mpe", ".m2v", ".vob", ".mod", ".tod", ".ts", ".mts", ".m2ts", ".m2t",
    ".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav", ".dv", ".mxf", ".y4m",
)  # fmt: skip
# Labels, notes and what photo programs keep beside a photo. Any other file might hold pictures.
_NO_PICTURE_SUFFIXES = (
    ".txt", ".xml", ".json", ".jsonl", ".yaml", ".yml", ".csv", ".tsv", ".xlsx", ".names", ".cache",
    ".md", ".html", ".log", ".py", ".ini", ".db", ".aae", ".xmp", ".srt",
)  # fmt: skip
# IMG_1.MOV, IMG_1_HEVC.MOV or IMG_1.HEIC.MOV, beside IMG_1.HEIC.
_LIVE_PHOTO_CLIP = re.compile(r"(.+?)(?:_hevc|\.hei[cf]|\.jpe?g)?\.(?:mov|mp4)", re.IGNORECASE)
_MAX_KINDS_NAMED = 6
_ADVICE = "Unpack archives, and save other photos as JPEG"
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/+(.*)", re.DOTALL)
# A login, a host with its port, or an IP address.
_URL_WITHOUT_SCHEME = re.compile(r"[^/\\]*:(?!\\).*@|[\w.-]+:\d+[/?]|\d+(\.\d+){3}[/?]")
_SCHEMES = ("rtsp", "rtsps", "http", "https")
_CAMERA = re.compile(r"(?:/dev/video)?(\d{1,3})")


@dataclass(frozen=True, repr=False)
class Stream:
    """A camera's number or a URL. Messages and outputs use only ``name``, which has no passwords or tokens."""

    address: int | str

    @property
    def name(self) -> str:
        """What to call the stream, such as "camera 0" or "rtsp://10.0.0.5/live", with any secret left out."""
        url = _URL.fullmatch(str(self.address))
        if not url:
            return f"camera {self.address}"
        scheme, rest = url.groups()
        return f"{scheme}://{shown_address(rest)}"

    def __repr__(self) -> str:
        return self.name


Source = Path | Stream


def stream_named(text: str) -> Stream | None:
    """The stream that ``text`` names if it is a URL or a camera's number, or else ``None``.

    Raises ``UserError`` for a URL of a kind that cannot be read.
    """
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
    """Whether a source is a video file, by its suffix."""
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def find_sources(
    texts: Iterable[str | Path], skip_folders: Sequence[str | Path] = (), with_videos: bool = False
) -> list[Source]:
    """The sources that paths, globs, lists and URLs stand for: each once, in a fixed order, paths absolute.

    A folder or a glob gives its photos, and its videos if it has no photo or ``with_videos`` is set. It leaves out
    ``skip_folders``, where results lie. Other files that may hold pictures are counted in a warning.
    """
    search = _Search([Path(folder) for folder in skip_folders], with_videos)
    sources: list[Source] = []
    for text in map(str, texts):
        is_list = text.lower().endswith(".txt") and not _URL.match(text) and absolute(text).is_file()
        if is_list:
            sources += search.listed_in(absolute(text))
        else:
            sources += search.found(text, Path())
    for reason, files in search.passed_over.items():
        # Another source may have named some of them.
        if left := sorted(files.difference(sources)):
            logger.warning("Passing over %s, such as %s: %s.", _counted(left), left[0], reason)
    return list(dict.fromkeys(sources))


class _Search:
    """Finds sources, and keeps the files that it passes over by the reason for it."""

    def __init__(self, skip_folders: Sequence[Path], with_videos: bool) -> None:
        self._skip_folders = skip_folders
        self._with_videos = with_videos
        self.passed_over: dict[str, set[Path]] = defaultdict(set)

    def listed_in(self, listing: Path) -> list[Source]:
        """The sources of a text file with one on each line. Paths start at its folder, or else at the current one."""
        sources: list[Source] = []
        for number, line in numbered_lines(listing):
            text = line.strip().strip('"')
            if text.startswith("#"):
                continue
            if not _URL.match(text):
                text = str(written_path(text))
            is_only_in_current_folder = Path(text).exists() and not (listing.parent / text).exists()
            start = Path() if is_only_in_current_folder else listing.parent
            try:
                sources += self.found(text, start)
            except UserError as error:
                raise UserError(f"{listing}, line {number}: {error}") from None
        if not sources:
            raise UserError(f"{listing} lists no sources.")
        return sources

    def found(self, text: str, start: Path) -> Sequence[Source]:
        """The sources that one path, glob, camera number or URL stands for. A relative path begins at ``start``."""
        if not text.strip():
            raise UserError("The source is empty. Give a photo, a video, a folder, a quoted glob, a camera or a URL.")
        if _URL.fullmatch(text.strip()) and (stream := stream_named(text)):
            return [stream]
        path = absolute(start / Path(text).expanduser())
        if path.is_file():
            return [path]
        if path.is_dir():
            files = [folder / name for folder, names in walk(path) for name in names]
        elif stream := stream_named(text):
            return [stream]
        else:
            files = _matches(text, start)
        for folder in self._skip_folders:
            if not path.is_relative_to(folder):
                files = [file for file in files if not file.is_relative_to(folder)]
        return self._photos_and_videos(files, text)

    def _photos_and_videos(self, files: list[Path], text: str) -> list[Path]:
        photos, videos, unknown = [], [], []
        for file in files:
            if is_image_name(file.name):
                photos.append(file)
            elif is_video(file):
                videos.append(file)
            elif file.suffix.lower() not in _NO_PICTURE_SUFFIXES:
                unknown.append(file)
        if not (photos or videos):
            others = f", only {_counted(unknown)}. {_ADVICE}" if unknown else ""
            raise UserError(f"{text} holds no images (JPEG, PNG, HEIC, AVIF, WebP, TIFF or BMP) or videos{others}.")
        self.passed_over[f"no kind of photo or video that can be read. {_ADVICE}"].update(unknown)
        clips = _live_photo_clips(photos, videos)
        self.passed_over["a video with a photo's name is taken for a Live Photo's clip"].update(clips)
        videos = [video for video in videos if video not in clips]
        if photos and not self._with_videos:
            self.passed_over["only the photos are taken"].update(videos)
            return photos
        return photos + videos


def _matches(text: str, start: Path) -> list[Path]:
    """The files that match a glob. Its wildcards lead into no folder that a search of a folder leaves out."""
    pattern = Path(text).expanduser()
    matches = glob.glob(str(pattern), root_dir=start, recursive=True)
    if not matches:
        shown = shown_address(text) if _URL_WITHOUT_SCHEME.match(text) else text
        raise UserError(f"{shown} is not a file or folder, and matches none as a glob.")
    files = []
    for match in map(Path, matches):
        is_left_out = any(is_system_folder(part) and part not in pattern.parts for part in match.parts)
        if not is_left_out and (start / match).is_file():
            files.append(absolute(start / match))
    return sorted(files)


def _live_photo_clips(photos: Sequence[Path], videos: Sequence[Path]) -> set[Path]:
    """The few seconds of video that a phone saves beside a photo, under its name."""
    if not videos:
        return set()
    stems = {(photo.parent, photo.stem.casefold()) for photo in photos}
    clips = set()
    for video in videos:
        name = _LIVE_PHOTO_CLIP.fullmatch(video.name)
        if name and (video.parent, name[1].casefold()) in stems:
            clips.add(video)
    return clips


def _counted(files: Sequence[Path]) -> str:
    """A count of files by their suffixes, such as ``3 files (2 .dng, 1 .gif)``."""
    counts = Counter(file.suffix.lower() or "with no suffix" for file in files)
    kinds = [f"{count} {suffix}" for suffix, count in counts.most_common(_MAX_KINDS_NAMED)]
    if len(counts) > _MAX_KINDS_NAMED:
        kinds.append("...")
    noun = "file" if len(files) == 1 else "files"
    return f"{len(files)} {noun} ({', '.join(kinds)})"
