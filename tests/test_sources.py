"""``predict`` on lists, videos and streams, and the files that it writes."""

import hashlib
import logging
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock, call

import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PASSWORD, Camera, read_lines, wait_for, write_text

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.runtime.sources import cameras
from supermarket.runtime.sources.finding import Stream, find_sources
from supermarket.runtime.sources.frames import LiveFrames

MEDIA = Path(__file__).with_name("media")


@pytest.fixture
def detector(bundle_of):
    return bundle_of("detector", "onnxruntime")


@pytest.fixture
def photo(blocks):
    return cv2.imread(str(blocks.parent / "images/val/1.png"))


def write_video(path, images, codec="mp4v"):
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, images[0].shape[1::-1])
    for image in images:
        writer.write(image)
    writer.release()


def frame_count(path):
    return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)


@pytest.fixture
def camera(photo):
    with Camera(photo) as server:
        yield server
        server.cut = True
        server.shutdown()


def test_a_cut_stream_comes_back_with_flat_memory_and_no_password(detector, camera, tmp_path):
    command = [
        sys.executable,
        "-m",
        "supermarket",
        "predict",
        detector,
        camera.url,
        "--out",
        tmp_path,
        "--threads",
        "1",
    ]
    process = psutil.Popen([*command, "--no-images"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    results = tmp_path / "predictions.jsonl"

    def memory_after(frames):
        wait_for(lambda: results.exists() and results.read_bytes().count(b"\n") >= frames)
        return process.memory_info().rss

    try:
        early = memory_after(1000)
        camera.cut = True
        time.sleep(1)
        camera.cut = False
        late = memory_after(10_000)
    finally:
        process.send_signal(signal.SIGTERM)
        said = process.communicate()[0]
    assert late - early < 10e6 and process.returncode == 0
    assert "was cut. Reconnecting" in said and "is back" in said and PASSWORD not in said + results.read_text()
    last = read_lines(results)[-1]
    assert last["image"] == Stream(camera.url).name and len(last["boxes"]) == 4
    assert last["image"].startswith(f"http://127.0.0.1:{camera.server_port}/live?channel=2&***")


def test_a_url_of_a_photo_or_a_finished_video_is_read_whole_and_once(cli, detector, photo, tmp_path):
    write_video(tmp_path / "a.avi", [photo] * 30, "MJPG")
    cv2.imwrite("a.jpg", photo)
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, frames in (("a.jpg", 1), ("a.avi", 30)):
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            assert cli("predict", detector, url, "--out", "out", "--max-frames", 40)[0] == 0
            assert [line["frame"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == list(range(frames))
        server.shutdown()


def test_a_slow_reader_gets_the_newest_frame(camera, photo):
    frames = LiveFrames([Stream(camera.url)]).frames()
    first = next(frames)
    camera.jpeg, sent = cv2.imencode(".jpg", 0 * photo)[1].tobytes(), camera.sent
    wait_for(lambda: camera.sent > sent + 1000)
    second = next(frames)
    frames.close()
    assert first.image.any() and not second.image.any() and second.index > 100


def test_a_stream_is_drawn_into_a_video_and_a_wrong_password_is_told(cli, detector, camera, tmp_path):
    assert cli("predict", detector, camera.url, "--out", "out", "--max-frames", 7)[0] == 0
    (video,) = (tmp_path / "out/pictures").iterdir()
    assert frame_count(video) == 7 and PASSWORD not in video.name
    code, said, error = cli("predict", detector, camera.url.replace(f":{PASSWORD}", ":wr0ng"), "--out", "out")
    assert code == 1 and "address and password" in error and "wr0ng" not in said + error


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:{}@cam.invalid:554/h264", "rtsp://cam.invalid:554/h264"),
        ("rtsp://admin:p@{}@cam.invalid/Streaming/Channels/101", "rtsp://cam.invalid/Streaming/Channels/101"),
        ("rtsp://admin:p@ss/{}#rd@cam.invalid:554/h264", "rtsp://***"),
        ("rtsp://admin:x{}", "rtsp://***"),
        ("RTSP://cam.invalid/user=admin&password=p@{}&channel=1", "rtsp://***"),
        ("https://cam.invalid/video.cgi?pwd={}", "https://cam.invalid/video.cgi?***"),
        ("rtsps://cam.invalid:7441/{}?enableSrtp", "rtsps://cam.invalid:7441/***"),
        ("rtsp://cam.invalid/user=admin_password={}_channel=1_stream=0.sdp", "rtsp://cam.invalid/***"),
        ("http://cam.invalid/live/{}.flv", "http://cam.invalid/live/***"),
        ("http://[::1]:81/video?{}", "http://[::1]:81/video?***"),
        ("rtsp://cam.invalid/live;key={}", "rtsp://cam.invalid/live;***"),
    ],
)
@pytest.mark.parametrize("secret", ["Zq7xKp2w", "hunter", "9041"])
def test_names_keep_no_part_of_a_secret(url, shown, secret):
    (stream,) = find_sources([url.format(secret)])
    assert re.fullmatch(re.escape(shown) + ("[0-9a-f]{8}" if shown.endswith("*") else ""), repr(stream))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    url=st.sampled_from(["rtsp://admin:{}@cam.invalid/h264", "rtsp://cam.invalid/{}", "http://cam.invalid/live?a={}"]),
    parts=st.lists(st.sampled_from([*"@:/?#&=;%. ", "Zq", "Zq7"]), min_size=1, max_size=8),
)
def test_no_spelling_of_a_secret_shows(url, parts):
    assert "Zq" not in Stream(url.format("".join(parts))).name


def test_cameras_keep_names_of_their_own_that_never_change():
    ends = ["tokenOne", "tokenTwo", "user=a_password=x_channel=1", "user=a_password=x_channel=2", "?src=a", "?src=b"]
    assert len({Stream(f"rtsp://cam.invalid/{end}").name for end in ends}) == len(ends)
    fingerprint = hashlib.pbkdf2_hmac("sha256", b"cam.invalid/tokenOne", b"supermarket", 100_000).hex()[:8]
    for login in ("", "admin:old@", "admin:new@"):
        assert Stream(f"rtsp://{login}cam.invalid/tokenOne").name == f"rtsp://cam.invalid/***{fingerprint}"


@pytest.mark.parametrize("text", ["admin:Zq7x@cam.invalid/live", "cam.invalid:7441/Zq7x", "rtmp://cam.invalid/Zq7x"])
def test_a_mistyped_url_shows_no_secret(text):
    with pytest.raises(UserError, match=r"cam\.invalid") as refusal:
        find_sources([text])
    assert "Zq7x" not in str(refusal.value)


def test_each_kind_of_camera_video_is_predicted(cli, detector, tmp_path):
    shutil.copytree(MEDIA, "in", ignore=lambda _, names: [name for name in names if not name.startswith("aisle")])
    assert cli("predict", detector, "in", "--out", "out", "--no-images")[0] == 0
    lines = read_lines(tmp_path / "out/predictions.jsonl")
    assert [(Path(line["image"]).suffix, line["frame"]) for line in lines] == [
        (suffix, frame) for suffix in (".mp4", ".asf", ".3gp", ".h264", ".MTS") for frame in range(5)
    ]


def test_a_live_photo_is_its_photo(cli, detector, tmp_path):
    shutil.copytree(MEDIA, "in", ignore=lambda _, names: [name for name in names if not name.startswith("IMG")])
    code, said, error = cli("predict", detector, "in", "--out", "out")
    assert code == 0 and "Live Photo" in said + error
    assert [line["image"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == [
        str(tmp_path / "in/IMG_0001.HEIC")
    ]


def test_what_a_search_passes_over_is_counted(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("supermarket"), "propagate", True)
    names = "a.jpg A.MP4 a_HEVC.MOV a.xml a.AAE Thumbs.db walk.mov b.DNG c.dng d.gif more/e.zip @eaDir/a.jpg/t.jpg"
    for name in names.split():
        write_text(tmp_path / name, "")
    for source in (tmp_path, tmp_path / "**/*"):
        caplog.clear()
        assert find_sources([str(source)], with_videos=True) == [tmp_path / "a.jpg", tmp_path / "walk.mov"]
        assert "4 files (2 .dng, 1 .gif, 1 .zip)" in caplog.text and "2 files (1 .mp4, 1 .mov)" in caplog.text
    assert find_sources([str(tmp_path)]) == [tmp_path / "a.jpg"] and "1 file (1 .mov)" in caplog.text
    assert find_sources([str(tmp_path / "@eaDir/*/*")]) == [tmp_path / "@eaDir/a.jpg/t.jpg"]
    with pytest.raises(UserError, match=r"only 1 file \(1 \.zip\)\. Unpack"):
        find_sources([str(tmp_path / "more")])


def test_a_camera_is_asked_for_full_hd_in_motion_jpeg(monkeypatch):
    """No camera is at hand, so this checks only the requests. V4L2 picks the size within the format."""
    monkeypatch.setattr(cv2, "VideoCapture", capture := Mock())
    cameras.open_camera(3)
    assert capture.mock_calls == [
        call(3),
        call().set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little")),
        call().set(cv2.CAP_PROP_FRAME_WIDTH, 1920),
        call().set(cv2.CAP_PROP_FRAME_HEIGHT, 1080),
    ]


@pytest.mark.parametrize(
    ("name", "advice"), [("unicam-image", "CSI camera"), ("rp1-cfe-csi2_ch0", "CSI camera"), ("Webcam", "plugged in")]
)
def test_a_camera_that_gives_no_frame_gets_advice(cli, detector, tmp_path, monkeypatch, name, advice):
    write_text(tmp_path / "video987/name", f"{name}\n")
    monkeypatch.setattr(cameras, "_DEVICE_FACTS", tmp_path)
    monkeypatch.setattr(cv2, "VideoCapture", lambda number, closed=cv2.VideoCapture: closed())
    code, _, error = cli("predict", detector, "/dev/video987", "--out", "out")
    assert code == 1 and "Cannot read camera 987" in error and advice in error


def test_inputs_of_one_name_keep_their_own_outputs(cli, detector, photo, tmp_path):
    write_video(tmp_path / "in/a.mp4", [photo, photo, 0 * photo])
    write_video(tmp_path / "in/a.avi", [photo] * 2, "MJPG")
    for name in ("in/a.jpg", "in/A.png"):
        cv2.imwrite(name, photo)
    assert cli("predict", detector, "in", "in/*.[am]*", "--out", "out", "--save-txt", "--save-crops")[0] == 0
    lines = read_lines(tmp_path / "out/predictions.jsonl")
    assert [(line.get("frame"), len(line["boxes"])) for line in lines[-3:]] == [(0, 4), (1, 4), (2, 0)]
    assert lines[-1]["time"] == pytest.approx(0.2)
    assert sorted(frame_count(video) for video in (tmp_path / "out/pictures").glob("*.mp4")) == [2, 3]
    assert len(list((tmp_path / "out/labels").rglob("*.txt"))) == len(lines) == 7
    assert len(list((tmp_path / "out/crops").rglob("*.jpg"))) == 6 * 4


def test_yolo_text_and_crops_hold_the_boxes_of_the_chosen_classes(cli, detector, blocks, tmp_path):
    shop = tmp_path / "shop"
    (shop / "images").mkdir(parents=True)
    (shop / "images/1.png").write_bytes((blocks.parent / "images/val/1.png").read_bytes())
    assert cli("predict", detector, shop, "--out", "all")[0] == 0
    (everything,) = read_lines(tmp_path / "all/predictions.jsonl")
    name = everything["labels"][0]
    assert cli("predict", detector, shop, "--out", shop, "--save-txt", "--save-crops", "--classes", name)[0] == 0
    expected = [box for box, label in zip(everything["boxes"], everything["labels"], strict=True) if label == name]
    dataset = Dataset(shop)
    (record,) = dataset.records
    assert {dataset.class_names[label] for label in record.labels} == {name} and len(expected) < 4
    np.testing.assert_allclose(record.boxes, expected, atol=0.01)
    (x0, y0, x1, y1), (crop,) = expected[0], (shop / "crops").glob("*/1_0.jpg")
    assert cv2.imread(str(crop)).shape[:2] == pytest.approx((y1 - y0, x1 - x0), abs=2)


def test_a_list_file_as_windows_saves_it(cli, detector, photo, tmp_path):
    (tmp_path / "lists/my shop").mkdir(parents=True)
    for name in ("lists/my shop/a.jpg", "b.jpg"):
        cv2.imwrite(name, photo)
    listing = write_text(tmp_path / "lists/all.txt", '\ufeff"my shop\\a.jpg" \r\n\r\n# later\r\nb.jpg\r\n')
    assert find_sources([str(listing)]) == [tmp_path / "lists/my shop/a.jpg", tmp_path / "b.jpg"]
    code, _, error = cli("predict", detector, write_text(listing, "b.jpg\ngone.jpg"), "--out", "out")
    assert code == 1 and "all.txt, line 2: gone.jpg" in error


def test_a_damaged_video_is_named_and_the_rest_goes_on(cli, detector, photo, tmp_path):
    write_video(tmp_path / "in/a.avi", [photo] * 60, "MJPG")
    whole = (tmp_path / "in/a.avi").read_bytes()
    (tmp_path / "in/a.avi").write_bytes(whole[: len(whole) // 2])
    write_text(tmp_path / "in/b.mp4", "no video")
    cv2.imwrite("in/c.jpg", photo)
    code, _, error = cli("predict", detector, "in/[ab]*", "in", "--out", "out", "--no-images")
    assert code == 1 and "a.avi: it is damaged or cut short" in error and "b.mp4" in error
    assert read_lines(tmp_path / "out/predictions.jsonl")[-1]["image"].endswith("c.jpg")


def test_a_segmentor_writes_a_mask_for_each_frame(cli, bundle_of, photo, tmp_path):
    write_video(tmp_path / "a.mp4", [photo] * 2)
    assert cli("predict", bundle_of("unet", "onnxruntime"), "a.mp4", "--out", "out")[0] == 0
    masks = [cv2.imread(line["mask"], cv2.IMREAD_UNCHANGED) for line in read_lines(tmp_path / "out/predictions.jsonl")]
    assert [mask.shape for mask in masks] == [(128, 192)] * 2 and masks[1].any()
    assert frame_count(tmp_path / "out/pictures/a.mp4") == 2
