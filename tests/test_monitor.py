import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pytest
from monitor_support import RECORD_ALARM, Store, webhook_server
from prometheus_client.parser import text_string_to_metric_families
from support import PASSWORD, Camera, edge_command, fetched, free_port, wait_for, write_text

import supermarket
from supermarket.errors import UserError
from supermarket.formats.dataset import ALL, Dataset
from supermarket.monitor.history.database import History
from supermarket.monitor.tasks import WATCHED_MODELS
from supermarket.runtime.bundles.bundle import Bundle


@pytest.fixture
def store(tmp_path, bundle_of, blocks):
    return Store(tmp_path, bundle_of("detector", "onnxruntime"), blocks)


@pytest.fixture
def webhook():
    with webhook_server(500) as server:
        yield server


def test_an_anomaly_fires_once_across_restarts_and_waits_out_the_cool_down(store, webhook):
    alarm = {"command": RECORD_ALARM, "webhook": f"http://127.0.0.1:{webhook.server_port}/"}
    store.shoot(100)
    assert store.once(alarm=alarm)["last_alarm"] is None
    for _ in range(2):
        store.shoot(40, light=0.3)
        assert store.once(alarm=alarm | {"cooldown_minutes": 0})["anomalies"] == {"aisle": ["dark"]}
    wait_for(lambda: (store.folder / "alarms").exists() and (store.folder / "alarms").read_text())
    (told,) = map(json.loads, (store.folder / "alarms").read_text().splitlines())
    assert [(anomaly["source"], anomaly["kind"]) for anomaly in told["anomalies"]] == [("aisle", "dark")]
    assert webhook.bodies == [told, told], "the first post was refused"

    store.shoot(60)
    store.shoot(40, light=0.3)
    store.once()
    assert (len(store.events("anomaly_began")), len(store.events("alarm"))) == (2, 1)
    store.once(alarm={"cooldown_minutes": 0})
    assert len(store.events("alarm")) == 2


def test_after_a_kill_the_history_is_whole_and_each_photo_counts_once(store):
    """On the edge install."""
    store.shoot(600)
    command = edge_command("onnxruntime", "monitor", store.settings())
    with subprocess.Popen(command) as process:
        wait_for(lambda: re.search(r"frame_seconds_count\S* \d\d", fetched(f"{store.url}/metrics") or ""))
        process.kill()
    assert store.query("PRAGMA integrity_check") == [("ok",)]
    with subprocess.Popen(command) as process:
        wait_for(lambda: store.health().get("frames") == 600)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert store.query("SELECT photo FROM frames ORDER BY id") == [(f"{shot:05d}.png",) for shot in range(1, 601)]


def test_the_history_is_bounded_and_names_what_could_not_be_read(cli, store):
    store.shoot(300)
    os.utime(write_text(store.folder / "camera/broken.jpg", "no photo"), (0, 2**33))
    store.once(history_frames=100)
    assert store.query("SELECT min(id), max(id) FROM frames") == [(202, 301)]
    assert store.query("SELECT photo FROM frames WHERE error IS NOT NULL") == [("broken.jpg",)]
    times = [time for (time,) in store.query("SELECT milliseconds FROM frames WHERE error IS NULL")]
    latest = json.loads(cli("monitor", store.settings(), "--status")[1])["latest"]
    assert latest["errors"] == 1 and latest["latency_ms"]["p50"] == pytest.approx(np.median(times), abs=0.01)


def test_a_new_bundle_is_taken_and_a_bad_one_is_not(store, bundle_of):
    live = store.folder / "live"
    with store.running():
        Bundle.read(bundle_of("detector", "ncnn")).copied_to(live)
        wait_for(lambda: store.health()["model"]["runs_on"].startswith("ncnn"))
        Bundle.read(bundle_of("unet", "onnxruntime")).copied_to(live)
        wait_for(lambda: any("segmentor" in event["error"] for event in store.events("model_refused")))
        Bundle.read(live).path("model").write_bytes(b"half a file")
        wait_for(lambda: any("damaged" in event["error"] for event in store.events("model_refused")))
        store.shoot(3)
        wait_for(lambda: store.health()["frames"] == 3)
        with pytest.raises(UserError, match="Another monitor"):
            store.once()
    store.shoot(3)
    summary = store.once()
    assert summary["model"]["runs_on"].startswith("ncnn") and summary["latest"]["errors"] == 0
    assert len(list(store.folder.glob("monitor_state/models/*"))) == 1


def test_a_bundle_of_another_task_is_refused_by_name(cli, store, bundle_of, monkeypatch):
    monkeypatch.delitem(WATCHED_MODELS, "segmentation")
    refusal = "is a bundle for segmentation, and the monitor runs only those for detection."
    other = bundle_of("unet", "onnxruntime")
    code, _, error = cli("monitor", store.settings(bundle=str(other)), "--once")
    assert code == 1 and f"{other} {refusal}" in error
    with store.running():
        running = store.health()["model"]
        Bundle.read(other).copied_to(store.folder / "live")
        wait_for(lambda: any(refusal in event["error"] for event in store.events("model_refused")))
        store.shoot(2)
        wait_for(lambda: store.health()["frames"] == 2)
        assert store.health()["model"] == running


def test_a_camera_is_sampled_and_its_password_is_stored_nowhere(store, caplog):
    camera = Camera(store.photos[0], pause=0.005)
    with store.running(sources={"door": camera.url}, every_seconds=0.01):
        wait_for(lambda: store.health()["anomalies"] == {"door": ["frozen"]})
        metrics = fetched(f"{store.url}/metrics")
    camera.shutdown()
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    assert [sample.labels for sample in samples if sample.name == "supermarket_anomaly" and sample.value] == [
        {"source": "door", "kind": "frozen"}
    ]
    stored = b"".join(file.read_bytes() for file in store.folder.glob("monitor_state/history*"))
    assert PASSWORD not in metrics + caplog.text + stored.decode("latin-1")


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs the Prometheus server")
def test_prometheus_scrapes_it(store):
    job = {"job_name": "shelf", "scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{store.port}"]}]}
    config, address = (
        write_text(store.folder / "prometheus.yml", json.dumps({"scrape_configs": [job]})),
        f"127.0.0.1:{free_port()}",
    )
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={store.folder}/tsdb",
    ]

    def value_of(query):
        answer = fetched(f"http://{address}/api/v1/query?query={quote(query)}") or ""
        return answer.startswith("{") and [float(row["value"][1]) for row in json.loads(answer)["data"]["result"]]

    store.shoot(25)
    with store.running(), subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: value_of('supermarket_frame_seconds_count{source="aisle"}') == [25])
            assert 0 < value_of("histogram_quantile(0.5, supermarket_frame_seconds_bucket)")[0] < 1
        finally:
            server.kill()


def kept_for_review(store, **settings):
    """Frames of one class, after frames of all."""
    store.shoot(80)
    store.photos = [np.dstack([photo.min(axis=2), photo.min(axis=2), photo.max(axis=2)]) for photo in store.photos]
    store.shoot(24)
    assert store.once(review={"every_seconds": 0, **settings})["review"] is None, "pre-labels are no truth"
    with pytest.raises(UserError, match="only a model's pre-labels"):
        Dataset(store.review)
    return sorted(file for file in store.review.iterdir() if file.suffix != ".jpg")[-3:]


@pytest.mark.parametrize("tool", ["labelImg", "labelme"])
def test_only_corrected_frames_are_scored_and_trained_on(store, tool):
    confirmed, corrected, untouched = kept_for_review(store, tool=tool)
    untouched.write_bytes(untouched.read_bytes().replace(b"\n", b"\r\n"))
    if tool == "labelImg":
        confirmed.write_text(confirmed.read_text().replace("<annotation>", '<annotation verified="yes">'))
        tree = ElementTree.parse(corrected)
        tree.find("object/name").text = "new product"
        tree.write(corrected)
    else:
        confirmed.write_text(json.dumps(json.loads(confirmed.read_bytes()) | {"flags": {"reviewed": True}}))
        corrected.write_text(corrected.read_text().replace('"label": "red"', '"label": "new product"', 1))
    assert {record.image.stem for record in Dataset(store.review).split(ALL).records} == {
        confirmed.stem,
        corrected.stem,
    }
    summary = store.once(review={"least_score": 0.9})
    (score,) = store.events("score")
    assert score["photos"] == 2 and score["per_class"]["new product"] == 0 and score["per_class"]["red"] > 0.6
    assert summary["review"]["score"] == pytest.approx(np.mean(list(score["per_class"].values())))
    assert summary["anomalies"]["review"] == ["low_score"]

    # A full folder gives up old pre-labels, and never people's work.
    for file in store.review.iterdir():
        os.utime(file, (0, 0))
    store.shoot(24)
    store.once(review={"most_mb": 0.001, "every_seconds": 0})
    assert {file.stem for file in store.review.iterdir()} == {confirmed.stem, corrected.stem}


def test_a_segmentor_is_pre_labelled_in_outlines_and_scored_by_miou(store, bundle_of):
    Bundle.read(bundle_of("unet", "onnxruntime")).copied_to(store.folder / "live")
    store.shoot(3)
    store.once()
    (file,) = store.review.glob("*.json")
    file.write_text(file.read_text().replace('"reviewed": false', '"reviewed": true'))
    review = store.once()["review"]
    assert (review["metric"], review["photos"]) == ("mIoU", 1) and review["score"] > 0.6
    assert 0.5 < supermarket.load(store.folder / "live")(file.with_suffix(".jpg")).confidence <= 1


def test_a_newer_history_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as newer:
        newer.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="format version 2"):
        History(tmp_path / "history.sqlite", 100)
