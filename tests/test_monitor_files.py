"""What the monitor may delete and where it may write, and a history that is damaged or from release 0.4.0."""

import json
import os
import re
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import replace

import cv2
import pytest
from monitor_support import Store, webhook_server
from support import write_photo, write_text

from supermarket.errors import UserError
from supermarket.monitor.history.database import History
from supermarket.runtime.bundles.bundle import Bundle
from supermarket.support.files import write_json

EVERY_FRAME, NO_ROOM = {"spot_check_hours": 0, "every_seconds": 0}, {"most_mb": 0}
PAGE = 4096


@pytest.fixture
def store(tmp_path, bundle_of, blocks):
    return Store(tmp_path, bundle_of("detector", "onnxruntime"), blocks)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def deliver(store, **changes):
    """Put another bundle live."""
    bundle = replace(Bundle.read(store.folder / "live"), **changes)
    write_json(bundle.folder / "bundle.json", bundle.to_dict())


def kept_frames(store, count, **review):
    store.shoot(count)
    store.once(review=EVERY_FRAME | review)
    return sorted(store.review.glob("*.jpg"))


def edit(photo):
    cv2.imwrite(str(photo), cv2.imread(str(photo)) // 2)


def test_only_the_monitors_unchanged_copies_of_bundles_are_deleted(store):
    models = store.folder / "monitor_state/models"
    for name in ("last_year", "0123456789ab"):
        shutil.copytree(store.folder / "live", models / name)
    write_text(models / "notes/why.txt", "mine")
    theirs = contents(models)
    for number, file in enumerate(["README", "bundle.json"]):
        deliver(store, parity={"delivery": number})
        copy = models / store.once()["model"]["name"]
        with (copy / file).open("a") as changed:
            changed.write("\n")
        theirs |= contents(copy)
    store.once()
    deliver(store, parity={})
    in_use = models / store.once()["model"]["name"]
    assert contents(models) == theirs | contents(in_use)


@pytest.mark.parametrize("tool", ["labelme", "labelImg"])
def test_a_full_review_folder_gives_up_only_frames_that_nobody_has_worked_on(store, tool):
    untouched, edited, annotated, replaced, copied, *corrected = kept_frames(store, 10, tool=tool)
    suffix = ".json" if tool == "labelme" else ".xml"
    edit(edited)
    notes = annotated.with_suffix(suffix)
    notes.write_text(notes.read_text().replace('"flags": {}', '"flags": {"torn": true}').replace("t>0<", "t>1<"))
    write_photo(replaced.with_suffix(".png"))
    write_text(store.review / f"labels/{corrected[0].stem}.txt", "0 0.5 0.5 0.2 0.2")
    write_photo(store.review / f"done/masks/{corrected[1].stem}_mask.png")
    write_text(corrected[2].with_suffix(".TXT"), "")
    write_text(store.review / "export/project.json", json.dumps([{"image": f"/upload/1f-{corrected[3].name}"}]))
    (store.review / "boxes.csv").write_text(f"{corrected[4].name},1,2,3,4", encoding="utf-16")
    for file in (copied, copied.with_suffix(suffix)):
        shutil.copy(file, file.with_stem("my_copy"))
    for file in contents(store.review):
        os.utime(file, (0, 0))
    expected = {file: data for file, data in contents(store.review).items() if file.stem != untouched.stem}
    kept_frames(store, 1, **NO_ROOM)
    assert contents(store.review) == expected


def test_a_correction_in_a_subfolder_is_scored(store):
    (frame,) = kept_frames(store, 1)
    assert frame.with_suffix(".json").exists(), "labelme is the default"
    write_text(store.review / "classes.txt", "red")
    write_text(store.review / f"labels/{frame.stem}.txt", "0 0.5 0.5 0.01 0.01")
    review = store.once()["review"]
    assert (review["photos"], review["score"]) == (1, 0)


@pytest.mark.parametrize("model", ["detector", "unet"])
def test_frames_that_the_model_was_trained_on_are_not_scored(store, bundle_of, model):
    shutil.rmtree(store.folder / "live")
    trained_on = Bundle.read(shutil.copytree(bundle_of(model, "onnxruntime"), store.folder / "live")).trained_on
    frames = kept_frames(store, 3)
    for file in store.review.glob("*.json"):
        file.write_text(file.read_text().replace('"reviewed": false', '"reviewed": true'))
    assert store.once()["review"]["photos"] == 3
    deliver(store, trained_on=trained_on.with_photos(frames[:2]))
    assert store.once()["review"]["photos"] == 1
    deliver(store, trained_on=trained_on.with_photos(frames))
    assert store.once()["review"] is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"state": "camera/state"}, "lies in the source aisle"),
        ({"state": "link/state"}, "lies in the source aisle"),
        ({"state": "live"}, "lies in the bundle"),
        ({"state": ".", "sources": {"aisle": "review"}}, "lies in the source aisle"),
        ({"state": ".", "sources": {"aisle": "review/new"}}, "lies in the monitor's review folder"),
    ],
)
def test_the_state_never_lies_among_the_inputs(store, settings, cause):
    (store.folder / "link").symlink_to("camera")
    (store.folder / "review/new").mkdir(parents=True)
    store.settings(**settings)
    before = contents(store.folder)
    with pytest.raises(UserError, match=cause):
        store.once(**settings)
    assert contents(store.folder) == before


def test_a_state_folder_of_0_4_0_carries_on(store):
    untouched, edited = kept_frames(store, 2, tool="labelImg")
    for file in store.review.glob("*.xml"):
        file.write_text(re.sub("<model_seal>.*</model_seal>", "", file.read_text()))
    for file in store.review.iterdir():
        os.utime(file, (0, 0))
    edit(edited)
    alarm = {"time": time.time(), "text": "aisle: dark", "anomalies": [{"source": "aisle", "kind": "dark"}]}
    with closing(History(store.folder / "monitor_state/history.sqlite", 100)) as history:
        history.set("alarm", {"time": alarm["time"], "told": [["aisle", "dark"]], "undelivered": alarm})
        history.commit()
    store.shoot(1)
    store.shoot(20, light=0.05)
    with webhook_server() as webhook:
        summary = store.once(alarm={"webhook": webhook.url}, review=EVERY_FRAME | NO_ROOM)
    assert summary["anomalies"] == {"aisle": ["dark"]} and webhook.bodies == [alarm]
    assert {file.stem for file in store.review.iterdir()} == {edited.stem} and not untouched.exists()


def test_a_damaged_page_is_named_and_the_rest_is_rescued(cli, store):
    store.shoot(150)
    store.once()
    path, settings = store.folder / "monitor_state/history.sqlite", store.settings()
    tables = ("frames", "events", "seen", "state")
    whole, rows = path.read_bytes(), {table: store.query(f"SELECT * FROM {table}") for table in tables}
    for number, start in enumerate(range(0, len(whole), PAGE), 1):
        damaged = whole[:start] + b"\xff" * PAGE + whole[start + PAGE :]
        path.write_bytes(damaged)
        for flag in ("--status", "--once"):
            code, _, error = cli("monitor", settings, flag)
            assert code == 1 and "is damaged" in error and "--repair" in error and error.count("\n") == 1
        assert cli("monitor", settings, "--repair")[0] == cli("monitor", settings, "--status")[0] == 0
        assert path.with_name(f"history.damaged.{number}.sqlite").read_bytes() == damaged
        rescued = {table: store.query(f"SELECT * FROM {table}") for table in tables}
        assert all(set(rescued[table]) <= set(rows[table]) for table in tables)
        # The first page lists the tables. Any other belongs to one of them.
        assert start == 0 or len([table for table in tables if rescued[table] != rows[table]]) == 1
        if b"00075.png" in whole[start : start + PAGE] and rescued["frames"] != rows["frames"]:
            assert (rescued["frames"][0], rescued["frames"][-1]) == (rows["frames"][0], rows["frames"][-1])
    store.once()
    assert "needs no repair" in cli("monitor", settings, "--repair")[1]


def test_damage_while_the_monitor_runs_is_named(cli, store):
    path = store.folder / "monitor_state/history.sqlite"
    spoil = "import sqlite3; history = sqlite3.connect('monitor_state/history.sqlite'); "
    spoil += "history.execute(\"UPDATE state SET value = x'ff00' WHERE name = 'model'\"); history.commit()"
    store.shoot(20, light=0.05)
    code, _, error = cli("monitor", store.settings(alarm={"command": [sys.executable, "-c", spoil]}))
    assert code == 1 and f"{path} is damaged" in error and "--repair" in error
    assert cli("monitor", store.settings(), "--repair")[0] == 0 and store.once()["frames"] == 20


def test_another_programs_database_is_left_alone(store):
    path = write_text(store.folder / "monitor_state/history.sqlite", "")
    with closing(sqlite3.connect(path)) as theirs:
        theirs.execute("CREATE TABLE sales (price)")
    before = path.read_bytes()
    with pytest.raises(UserError, match="is not a monitor's history"):
        store.once()
    assert path.read_bytes() == before
