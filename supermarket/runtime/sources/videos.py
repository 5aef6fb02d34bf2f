"""Decoding a finished video, and telling whether it is whole.

PyAV passes on what FFmpeg finds wrong. To OpenCV, damage looks like the video's end or like any other frame.
"""

import logging
import mmap
import os
import ssl
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from supermarket.formats.images.jpeg import has_zeroed_scan
from supermarket.formats.images.orientation import ImageHeader
from supermarket.support.host import SharedChange

_TIMEOUT_S = 10
_NOT_A_VIDEO = "it is truncated, damaged or not a video"
# Their readers skip what is damaged, and tell only the log.
_FORMATS_THAT_LOG_DAMAGE = ("matroska,webm", "asf", "flv")
_RAW_FORMATS = ("h264", "hevc", "mjpeg", "jpeg_pipe")
_ZEROED_STRETCH = bytes(256)
_CODECS_WITHOUT_ZEROS = ("h264", "vp8", "vp9", "wmv", "msmpeg4")
# Most decoders mark a frame that they patch up. Unless told, Motion JPEG's does not, and HEVC's drops the frame.
_DECODER_OPTIONS = {"mjpeg": {"err_detect": "explode"}, "hevc": {"flags": "+output_corrupt"}}
# What an AVI states as its length if it was written to a pipe.
_AVI_UNKNOWN_LENGTH = 2**30
# What may follow an MP4's last fragment, as a share of the file and in bytes beyond that.
_MAX_TRAILER_SHARE = 0.02
_MAX_TRAILER_BYTES = 1024
# A transport stream is made of packets of one of these sizes.
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
# The EXIF orientation that turns a picture by so many degrees counterclockwise.
_ORIENTATIONS = {90: 8, 180: 3, 270: 6}


@contextmanager
def _ffmpeg_reporting_to_us() -> Iterator[None]:
    """FFmpeg's warnings can be captured, and reach no log: they tell of damage, but can hold a URL's password."""
    logger = logging.getLogger("libav")
    with ExitStack() as undo:
        undo.callback(av.logging.set_level, av.logging.get_level())
        undo.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
        undo.callback(setattr, logger, "handlers", logger.handlers)
        undo.callback(setattr, logger, "propagate", logger.propagate)
        logger.handlers = [logging.NullHandler()]
        logger.propagate = False
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        yield


@contextmanager
def _ignoring_unused_certificates() -> Iterator[None]:
    """PyAV does not warn that an http URL had no use for the certificates, which it gets in case it leads to https."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*did not use these options: ..ca_file")
        yield


# These settings are the whole process's. The first lasts while any video is open, as a decoder's threads log too.
_FFMPEG_LOG = SharedChange(_ffmpeg_reporting_to_us)
_UNUSED_CERTIFICATES = SharedChange(_ignoring_unused_certificates)


class VideoError(Exception):
    """Says why a video cannot be read, or is not whole, without naming it."""


def _open(address: str) -> av.container.InputContainer:
    settings: dict[str, Any] = {"timeout": _TIMEOUT_S}
    # Python 3.10 gets an older PyAV, which would refuse a video for a tag that is not UTF-8.
    if int(av.__version__.partition(".")[0]) < 19:
        settings["metadata_errors"] = "ignore"
    # PyAV's wheels look for trusted certificates only where Red Hat keeps them.
    if address.startswith("http") and (certificates := ssl.get_default_verify_paths().cafile):
        with _UNUSED_CERTIFICATES:
            return av.open(address, "r", container_options={"ca_file": certificates}, **settings)
    return av.open(address, "r", **settings)


def _size_of(container: av.container.InputContainer) -> int:
    """The video's size in bytes, or 0 if it is not known."""
    return max(0, container.size or 0)


def has_known_size(url: str) -> bool:
    """Whether the server states how long the video is, as it does for a file and not for a camera."""
    try:
        with _FFMPEG_LOG, _open(url) as container:
            return _size_of(container) > 0
    except av.FFmpegError:
        return False


@contextmanager
def open_video(address: str) -> Iterator["Video"]:
    """The main video stream at a path or a URL, open within the block. Raises ``VideoError`` if there is none."""
    with _FFMPEG_LOG, closing(Video(address)) as video:
        yield video


class Video:
    """A video that ``open_video`` has opened. ``fps`` is the frame rate that it states, or 0."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._frame_count = 0
        self._packet_count = 0
        self._last_dts = 0
        self._bytes_read = 0
        self._is_damaged = False
        try:
            # A short file is read to its end as it is opened.
            with av.logging.Capture() as logs:
                self._container = _open(address)
        except av.FFmpegError as error:
            raise VideoError(error.strerror if isinstance(error, OSError) else _NOT_A_VIDEO) from None
        self._note_logged_damage(logs)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self._container.close()
            raise VideoError(_NOT_A_VIDEO)
        self._stream = stream
        self._decoder = stream.codec_context
        # With threads, other decoders lose the mark of a damaged frame. HEVC, the slowest to decode, keeps it.
        self._decoder.thread_type = "AUTO" if self._decoder.name == "hevc" else "NONE"
        self._decoder.options = dict(_DECODER_OPTIONS.get(self._decoder.name, {}))
        # A raw stream has no times to take an average of.
        average_rate = None if self._container.format.name in _RAW_FORMATS else stream.average_rate
        self.fps = float(average_rate or stream.guessed_rate or 0)

    def frames(self) -> Iterator[tuple[int, float | None, np.ndarray]]:
        """Each sound frame's number, its seconds from the start if they are stated, and its upright BGR pixels.

        Raises ``VideoError`` at the end if any frame was lost.
        """
        reformatter = VideoReformatter()
        sound_count = 0
        for frame in self._sound_frames():
            pixels = np.ascontiguousarray(reformatter.reformat(frame, format="bgr24").to_ndarray())
            header = ImageHeader.of((frame.width, frame.height), _orientation_of(frame))
            yield self._frame_count - 1, self._seconds_of(frame), header.pixels_upright(pixels)
            sound_count += 1
        if not sound_count:
            raise VideoError(_NOT_A_VIDEO)
        if self._is_damaged or self._lacks_frames():
            raise VideoError(f"it is damaged or cut short; {sound_count} of its frames were read")

    def close(self) -> None:
        """Free the decoder, and close the file or the connection."""
        # Wait for the decoder's threads. One that logs needs Python's lock, which freeing the decoder holds.
        self._decoder.flush_buffers()
        self._container.close()

    def _seconds_of(self, frame: av.VideoFrame) -> float | None:
        if frame.pts is None or self._stream.time_base is None:
            return None
        return float((frame.pts - (self._stream.start_time or 0)) * self._stream.time_base)

    def _sound_frames(self) -> Iterator[av.VideoFrame]:
        # Up to the next key frame, frames are built on a damaged one.
        is_smeared = False
        for packet in self._packets():
            try:
                frames = self._decoder.decode(packet)
            except av.FFmpegError:
                frames = []
                is_smeared = True
                self._is_damaged = True
            for frame in frames:
                if frame.is_corrupt:
                    self._is_damaged = True
                    is_smeared = True
                elif frame.key_frame:
                    is_smeared = False
                self._frame_count += 1
                if not is_smeared:
                    yield frame

    def _packets(self) -> Iterator[av.Packet | None]:
        """The video's packets, and then ``None``, which makes the decoder give up its last frames."""
        packets = self._container.demux()
        has_started = False
        while (packet := self._next_of(packets)) is not None:
            self._bytes_read = max(self._bytes_read, (packet.pos or 0) + packet.size)
            if packet.is_corrupt:  # An audio packet counts too, as a cut may fall in one.
                self._is_damaged = True
            if packet.stream_index != self._stream.index or not packet.size:
                continue
            self._packet_count += 1
            self._last_dts = packet.dts or 0
            if self._is_zeroed(bytes(packet)):
                self._is_damaged = True
            # A recording of a stream may start between two key frames, which is no damage.
            has_started = has_started or packet.is_keyframe
            if has_started:
                yield packet
            elif self._container.format.name == "avi":  # Its reader skips a damaged first frame without a word.
                self._is_damaged = True
        yield None

    def _next_of(self, packets: Iterator[av.Packet]) -> av.Packet | None:
        with av.logging.Capture() as logs:
            try:
                packet = next(packets, None)
            except av.FFmpegError:
                packet = None
                self._is_damaged = True
            except IndexError:  # PyAV 17 ends so if a stream was first seen after the start.
                packet = None
        self._note_logged_damage(logs)
        return packet

    def _is_zeroed(self, data: bytes) -> bool:
        """Whether a packet has a run of zeros that its codec never writes. Decoders may take one for pixels."""
        if self._decoder.name == "mjpeg":
            return has_zeroed_scan(data)
        if self._decoder.name == "hevc":
            return _ZEROED_STRETCH in data or not any(data)
        # Some encoders pad a frame's end with zeros.
        return self._decoder.name.startswith(_CODECS_WITHOUT_ZEROS) and _ZEROED_STRETCH in data.rstrip(b"\0")

    def _note_logged_damage(self, logs: list[tuple[int, str, str]]) -> None:
        for level, name, message in logs:
            is_skip = level <= av.logging.ERROR and name in _FORMATS_THAT_LOG_DAMAGE
            # A transport stream's packet can lose its mark as it is split into frames.
            if is_skip or message.startswith("Packet corrupt"):
                self._is_damaged = True

    def _lacks_frames(self) -> bool:
        """Whether frames are missing, though neither the format's reader nor the decoder saw a fault."""
        kind = self._container.format.name
        size = _size_of(self._container)
        if self._packet_count < len(self._stream.index_entries):
            return True
        if kind == "avi":  # Its index is lost with its end. Its header counts time steps, several to a frame.
            steps_per_frame = self._last_dts / max(1, self._packet_count - 1)
            max_steps_read = self._last_dts + 2 * steps_per_frame + 1
            return max_steps_read < self._stream.frames < _AVI_UNKNOWN_LENGTH
        if kind.startswith("mov") and self._packet_count > self._stream.frames:
            # An MP4 of fragments is read up to the first that is damaged. After the last comes only a short list.
            unread = size - self._bytes_read
            return unread > _MAX_TRAILER_SHARE * size + _MAX_TRAILER_BYTES
        if kind == "mpegts":  # Each of its packets starts with a byte that is not zero.
            is_cut = all(size % packet_size != 0 for packet_size in _TRANSPORT_PACKET_SIZES)
            return is_cut or _file_has_zeros(self._address, start=0)
        return kind in _RAW_FORMATS and _file_has_zeros(self._address, start=-len(_ZEROED_STRETCH))


def _orientation_of(frame: av.VideoFrame) -> int:
    try:
        return _ORIENTATIONS.get(frame.rotation % 360, 1)
    except ValueError:  # Its display matrix is empty.
        return 1


def _file_has_zeros(address: str, start: int) -> bool:
    """Whether a file has a zeroed stretch from ``start`` on, which counts as in a slice. A URL is not fetched again."""
    if not os.path.isfile(address):
        return False
    with open(address, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(_ZEROED_STRETCH, start) >= 0
