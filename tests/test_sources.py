"""``predict`` on lists, videos and streams, and the files that it writes."""

import signal
import subprocess
import sys
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import psutil
import pytest
from support import PASSWORD, Camera, read_lines, wait_for, write_text

from supermarket.formats.dataset import Dataset
from supermarket.runtime.frames import LiveFrames
from supermarket.runtime.sources import Stream, find_sources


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
    assert (
        last["image"] == f"http://127.0.0.1:{camera.server_port}/live?channel=2&token=***" and len(last["boxes"]) == 4
    )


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
    "url",
    [
        "rtsp://admin:p@ss/wo#rd@cam.invalid:554/h264",
        "RTSP://cam.invalid/user=admin&password=p@ss&channel=1",
        "https://cam.invalid/video.cgi?pwd=p@ss",
    ],
)
def test_names_keep_no_part_of_a_password(url):
    name = repr(find_sources([url])[0])
    assert "ss" not in name.replace("password", "") and "rd@" not in name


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


def test_labels_that_predict_did_not_write_are_never_overwritten(cli, detector, photo, tmp_path):
    cv2.imwrite("a.jpg", photo)
    mine = write_text(tmp_path / "labels/a.txt", "mine")
    code, _, error = cli("predict", detector, "a.jpg", "--out", ".", "--save-txt")
    assert code == 1 and "is not from predict" in error and mine.read_text() == "mine"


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
    assert code == 1 and "a.avi: it ends after" in error and "b.mp4" in error
    assert read_lines(tmp_path / "out/predictions.jsonl")[-1]["image"].endswith("c.jpg")


def test_a_segmentor_writes_a_mask_for_each_frame(cli, bundle_of, photo, tmp_path):
    write_video(tmp_path / "a.mp4", [photo] * 2)
    assert cli("predict", bundle_of("unet", "onnxruntime"), "a.mp4", "--out", "out")[0] == 0
    masks = [cv2.imread(line["mask"], cv2.IMREAD_UNCHANGED) for line in read_lines(tmp_path / "out/predictions.jsonl")]
    assert [mask.shape for mask in masks] == [(128, 192)] * 2 and masks[1].any()
    assert frame_count(tmp_path / "out/pictures/a.mp4") == 2
