"""A damaged video is an error, and a sound one gives each frame upright."""

import functools
import io
import shutil
import ssl
import subprocess
import threading
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np
import pytest

from supermarket.errors import UserError
from supermarket.runtime.sources.finding import Stream
from supermarket.runtime.sources.frames import LiveFrames, video_frames

COUNT, FPS = 40, 10
SHELF = cv2.resize(np.random.default_rng(0).integers(0, 255, (24, 80, 3), np.uint8), (480, 96))
FRONT_INDEX, FRAGMENTS = {"movflags": "faststart"}, {"movflags": "frag_keyframe+empty_moov"}
KINDS = {
    "index_last.mp4": ("libx264", {}),
    "index_first.mp4": ("libx264", FRONT_INDEX),
    "fragments.mp4": ("libx264", FRAGMENTS),
    "mpeg4.mp4": ("mpeg4", FRONT_INDEX),
    "hevc.mov": ("libx265", FRONT_INDEX),
    "a.mkv": ("libx264", {}),
    "vp9.webm": ("libvpx-vp9", {}),
    "a.flv": ("libx264", {}),
    "mpeg4.avi": ("mpeg4", {}),
    "mjpeg.avi": ("mjpeg", {}),
    "a.ts": ("libx264", {}),
    "hevc.ts": ("libx265", {}),
    "a.h264": ("libx264", {}),
}
DAMAGE = {
    "cut by 5%": lambda data: data[: len(data) * 95 // 100],
    "cut by half": lambda data: data[: len(data) // 2 - 1],
    "small hole": lambda data: data[: len(data) // 2] + bytes(1024) + data[len(data) // 2 + 1024 :],
    "large hole": lambda data: data[: len(data) // 3].ljust(len(data) // 2, b"\0") + data[len(data) // 2 :],
    "zeroed tail": lambda data: data[: len(data) * 9 // 10].ljust(len(data), b"\0"),
}


def picture(number):
    return np.ascontiguousarray(SHELF[:, 7 * number : 7 * number + 128])


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    """The bytes of a walk along a shelf, with a key frame in every ten. ``steps`` are the frames' times."""
    folder = tmp_path_factory.mktemp("videos")

    @functools.cache
    def encode(name, steps=range(COUNT)):
        codec, options = KINDS[name]
        with av.open(str(folder / name), "w", options=options) as container:
            quiet = {"x265-params": "log-level=0"} if codec == "libx265" else {}
            stream = container.add_stream(
                codec, FPS, options={"g": "10", "qmax": "6" if codec in ("mpeg4", "mjpeg") else "51", **quiet}
            )
            encoder = stream.codec_context
            encoder.width, encoder.height = 128, 96
            encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for number, step in enumerate(steps):
                frame = av.VideoFrame.from_ndarray(picture(number), "bgr24")
                frame.pts, frame.time_base = step, Fraction(1, FPS)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return (folder / name).read_bytes()

    return encode


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        """A request's line holds the token."""


def frames_of(path, data):
    path.write_bytes(data)
    return list(video_frames(path))


def assert_shows(image, expected):
    assert image.shape == expected.shape and np.abs(image.astype(int) - expected).mean() < 15


@pytest.mark.parametrize("name", KINDS)
def test_a_sound_video_gives_every_frame_at_its_time(encoded, tmp_path, name):
    frames = frames_of(tmp_path / name, encoded(name))
    assert [frame.index for frame in frames] == list(range(COUNT))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(COUNT) / FPS)
    assert_shows(frames[-1].image, picture(COUNT - 1))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", KINDS)
def test_damage_is_named(encoded, tmp_path, name, damage):
    with pytest.raises(UserError, match=rf"{name}: it is (truncated, )?damaged"):
        frames_of(tmp_path / name, DAMAGE[damage](encoded(name)))


@pytest.mark.parametrize("name", ["index_first.mp4", "a.mkv", "mjpeg.avi"])
def test_a_cut_between_two_frames_is_named(encoded, tmp_path, name):
    with av.open(io.BytesIO(encoded(name))) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    header_size = {"mjpeg.avi": 8}.get(name, 0)
    with pytest.raises(UserError, match="cut short; 30 of its frames"):
        frames_of(tmp_path / name, encoded(name)[: starts[30] - header_size])


def test_the_sound_frames_around_a_hole_are_given_and_no_others(encoded, tmp_path):
    (tmp_path / "a.mp4").write_bytes(DAMAGE["small hole"](encoded("mpeg4.mp4")))
    frames = []
    with pytest.raises(UserError, match="damaged"):
        for frame in video_frames(tmp_path / "a.mp4"):
            frames.append(frame)
    assert COUNT - 20 <= len(frames) < COUNT and frames[-1].time == pytest.approx((COUNT - 1) / FPS)
    for frame in frames:
        assert_shows(frame.image, picture(round(frame.time * FPS)))


@pytest.mark.parametrize("name", ["index_last.mp4", "a.mkv", "mpeg4.avi"])
def test_a_varying_frame_rate_is_no_damage(encoded, tmp_path, name):
    steps = (*range(10), *range(60, 100, 4))
    times = [frame.time for frame in frames_of(tmp_path / name, encoded(name, steps))]
    assert times == pytest.approx(np.array(steps) / FPS)


def test_an_edit_list_is_no_damage(encoded, tmp_path):
    """A phone trims a video by listing the part to play, here from frame 13 on."""
    frames = frames_of(tmp_path / "a.mp4", encoded("index_last.mp4", range(-13, COUNT - 13)))
    assert len(frames) == COUNT - 13
    assert_shows(frames[0].image, picture(13))


@pytest.mark.parametrize("name", ["a.h264", "a.ts"])
def test_a_recording_may_start_between_key_frames(encoded, tmp_path, name):
    data = encoded(name)
    frames = frames_of(tmp_path / name, data[len(data) // 3 // 188 * 188 :])
    assert 15 <= len(frames) <= 30
    assert_shows(frames[-1].image, picture(COUNT - 1))


@pytest.mark.parametrize(("turns", "matrix"), [(-1, (0, 1, -1, 0)), (2, (-1, 0, 0, -1)), (1, (0, -1, 1, 0))])
def test_a_phones_video_is_upright(encoded, tmp_path, turns, matrix):
    """A phone stores its frames as the sensor lies, and a matrix in the track's header."""
    data = encoded("index_first.mp4")
    start = data.index(b"tkhd") + 44
    a, b, c, d = (value << 16 for value in matrix)
    turned = data[:start] + np.array([a, b, 0, c, d], ">i4").tobytes() + data[start + 20 :]
    assert_shows(frames_of(tmp_path / "a.mp4", turned)[0].image, np.rot90(picture(0), turns))


def test_a_tag_that_is_not_utf8_is_no_damage(encoded, tmp_path):
    data = encoded("index_first.mp4").replace(b"VideoHandler", "视频处理程序".encode("gbk"))
    assert len(frames_of(tmp_path / "a.mp4", data)) == COUNT


@pytest.mark.filterwarnings("ignore:.*ca_file")
@pytest.mark.parametrize("damage", [None, "cut by 5%", "large hole"])
@pytest.mark.parametrize("name", ["index_first.mp4", "a.mkv", "mjpeg.avi", "a.ts", "a.h264"])
def test_a_video_at_a_url_is_read_once_and_its_damage_is_named(encoded, tmp_path, capfd, name, damage):
    (tmp_path / name).write_bytes(DAMAGE[damage](encoded(name)) if damage else encoded(name))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stream = Stream(f"http://127.0.0.1:{server.server_port}/{name}?token=Zq7x")
        live = LiveFrames([stream])
        numbers = [frame.index for _, frame in zip(range(2 * COUNT), live.frames(), strict=False)]
        server.shutdown()
    assert live.failures == ([stream.name] if damage else [])
    assert damage or numbers == list(range(COUNT))
    assert "Zq7x" not in "".join(capfd.readouterr())


@pytest.mark.filterwarnings("ignore:.*ca_file")
def test_a_cameras_transport_stream_is_opened_again_when_it_ends(encoded, tmp_path):
    class Camera(Files):
        def send_header(self, keyword, value):
            if keyword != "Content-Length":
                super().send_header(keyword, value)

    (tmp_path / "live.ts").write_bytes(encoded("a.ts"))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Camera, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        frames = LiveFrames([Stream(f"http://127.0.0.1:{server.server_port}/live.ts")]).frames()
        assert any(frame.index >= COUNT for frame in frames)
        frames.close()
        server.shutdown()


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the server's certificate.")
def test_https_trusts_the_certificates_that_python_does(encoded, tmp_path, monkeypatch):
    (tmp_path / "a.mkv").write_bytes(encoded("a.mkv"))
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=shop -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        frames = list(LiveFrames([Stream(f"https://127.0.0.1:{server.server_port}/a.mkv")]).frames())
        server.shutdown()
    assert len(frames) == COUNT
