"""Alarms that must get through, sources that come and go, opening hours, and the systemd unit."""

import base64
import configparser
import datetime
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from monitor_support import Store, webhook_server
from PIL import ExifTags, Image
from support import PASSWORD, REPOSITORY, Camera, wait_for, write_text

from supermarket.errors import UserError

EXAMPLES = REPOSITORY / "examples/store"
# Records its alarm, and then hangs in a child process until a file named `go` appears.
HANGING = ["sh", "-c", "(cat; echo) >> alarms; (until [ -e go ]; do sleep 0.1; done) & echo $! > child; wait"]
TWO_SOURCES = {"aisle": "camera", "till": "till"}


@pytest.fixture
def store(tmp_path, bundle_of, blocks):
    yield Store(tmp_path, bundle_of("detector", "onnxruntime"), blocks)
    (tmp_path / "go").touch()


def named(alarms):
    return [[(anomaly["source"], anomaly["kind"]) for anomaly in alarm["anomalies"]] for alarm in alarms]


def commanded(store):
    file = store.folder / "alarms"
    return named(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def hanging_child(store):
    file = store.folder / "child"
    wait_for(lambda: file.exists() and file.read_text(), 20)
    return int(file.read_text())


def has_ended(process_id):
    try:
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_anomaly_has_a_cool_down_of_its_own(store):
    store.shoot(1, into="till")
    for camera in TWO_SOURCES.values():
        store.shoot(20, light=0.05, into=camera)
        store.once(sources=TWO_SOURCES)
    assert named(store.events("alarm")) == [[("aisle", "dark")], [("till", "dark")]]


def test_a_running_command_holds_up_no_alarm_and_never_runs_twice_at_once(store):
    store.shoot(1, into="till")
    with webhook_server() as webhook:
        settings = {"sources": TWO_SOURCES, "alarm": {"command": HANGING, "webhook": webhook.url}}
        with store.running(**settings):
            store.shoot(20, light=0.05)
            child = hanging_child(store)
            store.shoot(20, light=0.05, into="till")
            wait_for(lambda: len(webhook.bodies) == 2, 20)
        with store.running(**settings):
            time.sleep(0.5)
            assert commanded(store) == [[("aisle", "dark")]] and not has_ended(child)
            (store.folder / "go").touch()
            wait_for(lambda: len(commanded(store)) == 2, 20)
    assert commanded(store) == named(webhook.bodies) == [[("aisle", "dark")], [("till", "dark")]]


def test_a_hung_command_is_ended_with_its_children_also_after_the_monitor_has_gone(store):
    store.shoot(20, light=0.05)
    alarm = {"command": HANGING, "timeout_minutes": 0.05}
    store.once(alarm=alarm)
    child = hanging_child(store)
    wait_for(lambda: has_ended(child), 20)
    store.once(alarm=alarm)
    (failure,) = store.events("alarm_failed")
    assert "was ended after 0.05 minutes" in failure["error"]


def test_a_command_that_cannot_start_is_recorded(store):
    store.shoot(20, light=0.05)
    with store.running(alarm={"command": "./absent"}):
        wait_for(lambda: store.events("alarm_failed"), 20)
    assert store.events("alarm_failed") == [
        {"error": "The alarm's command could not start: No such file or directory."}
    ]


def test_a_signal_to_the_monitors_process_group_spares_the_command(store):
    store.shoot(20, light=0.05)
    command = [sys.executable, "-m", "supermarket", "monitor", store.settings(alarm={"command": HANGING})]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL) as process:
        try:
            child = hanging_child(store)
        finally:
            os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 0 and not has_ended(child)


def test_a_webhook_gets_its_login_and_nothing_else_does(store, caplog):
    store.shoot(20, light=0.05)
    with webhook_server() as elsewhere, webhook_server(302, location=elsewhere.url) as webhook:
        store.once(alarm={"webhook": webhook.url.replace("//", f"//shop%40work:{PASSWORD}%23@@")})
    assert webhook.logins == [f"Basic {base64.b64encode(f'shop@work:{PASSWORD}#@'.encode()).decode()}"] * 2
    assert named(webhook.bodies) == [[("aisle", "dark")]] * 2 and not elsewhere.logins
    assert PASSWORD not in caplog.text + (store.folder / "monitor_state/history.sqlite").read_text("latin-1")


def test_the_others_run_while_a_folder_is_away_and_it_is_taken_up_again(store):
    with pytest.raises(UserError, match="till, is no folder"):
        store.once(sources=TWO_SOURCES)
    store.shoot(2, into="till")
    store.once(sources=TWO_SOURCES)
    store.shoot(1, into="till")
    away = (store.folder / "till").rename(store.folder / "away")
    store.shoot(4)
    with store.running(sources=TWO_SOURCES):
        wait_for(lambda: store.health()["frames"] == 6, 20)
        assert named(store.events("alarm")) == [[("till", "silent")]] and not store.health()["healthy"]
        away.rename(store.folder / "till")
        wait_for(lambda: store.health()["frames"] == 7 and store.health()["healthy"], 20)


def test_a_camera_that_is_down_at_the_start_is_silent_until_it_is_back(store, monkeypatch):
    camera = Camera(store.photos[0], pause=0.01)
    camera.cut = True
    settings = {"sources": {"aisle": "camera", "door": camera.url}, "every_seconds": 0.1}
    with monkeypatch.context() as impatient:
        impatient.setattr("supermarket.monitor.feeds._SILENT_AFTER_S", 0)
        with store.running(**settings):
            wait_for(lambda: named(store.events("alarm")) == [[("door", "silent")]], 20)
    with store.running(**settings):
        assert store.health()["anomalies"] == {"door": ["silent"]}, "a restart mends no camera"
        camera.cut = False
        wait_for(lambda: store.health()["frames"] and store.health()["healthy"], 40)
    camera.shutdown()


@pytest.mark.parametrize("open_now", [False, True])
def test_hours_go_by_the_time_that_a_photo_was_taken(store, open_now):
    now, hour = datetime.datetime.now().astimezone(), datetime.timedelta(hours=1)
    opened = now - hour * (1 if open_now else 8)
    within, outside = opened + hour / 2, opened - hour
    abroad = within.astimezone(datetime.timezone(now.utcoffset() + 5 * hour))

    def photo(name, modified, taken=None, zone=None):
        exif = Image.Exif()
        stated = {ExifTags.Base.DateTimeOriginal: taken, ExifTags.Base.OffsetTimeOriginal: zone}
        exif[ExifTags.IFD.Exif] = {tag: value for tag, value in stated.items() if value}
        Image.fromarray(store.photos[0]).save(file := store.folder / f"camera/{name}.jpg", exif=exif)
        os.utime(file, (modified.timestamp(),) * 2)

    photo("day", within)
    photo("day_copied_at_night", outside, f"{within:%Y:%m:%d %T}")
    photo("day_in_another_zone", outside, f"{abroad:%Y:%m:%d %T}", abroad.isoformat()[-6:])
    photo("day_without_a_clock", within, "0000:00:00 00:00:00")
    photo("day_with_a_reset_clock", within, f"1970:01:01 {outside:%T}")
    photo("night", outside)
    photo("night_copied_by_day", within, f"{outside:%Y:%m:%d %T}")
    with store.running(hours=f"{opened:%R}-{opened + 3 * hour:%R}"):
        wait_for(lambda: len(store.query("SELECT * FROM seen")) == 7, 20)
    watched = {name for (name,) in store.query("SELECT photo FROM frames")}
    assert watched == {file.name for file in store.folder.glob("camera/day*")}


@pytest.mark.skipif(not shutil.which("systemd-sysusers") or not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit_and_creates_its_user_and_groups(tmp_path):
    text = (EXAMPLES / "supermarket-monitor.service").read_text()
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read_string(text)
    service = unit["Service"]
    assert service["KillMode"] == "process" and "PrivateTmp" not in service, "a retraining must outlive a restart"
    assert not int(service["UMask"], 8) & 0o070, "people correct the frames as members of the group"

    here = write_text(tmp_path / "monitor.service", text.replace(service["ExecStart"].split()[0], sys.executable))
    verified = subprocess.run(["systemd-analyze", "verify", here], capture_output=True, text=True)
    assert verified.returncode == 0 and here.name not in verified.stderr

    command = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", EXAMPLES / "supermarket.sysusers.conf"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr.replace("'", "")
    groups = [service["Group"], *service["SupplementaryGroups"].split()]
    assert "render" in groups and f"Creating user {service['User']} " in said
    assert all(f"Creating group {group} " in said for group in groups)
