"""The monitor's settings file: its defaults, the spellings that it takes, and what it says of mistakes."""

import datetime
import subprocess
import sys
from operator import attrgetter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REPOSITORY, write_text

from supermarket.errors import UserError
from supermarket.monitor.settings import AlarmSettings, ReviewSettings, Settings, read_settings

USUAL = "bundle: live\nsources:\n  a: .\n"


def test_the_defaults_are_those_of_the_manual(tmp_path):
    kinds = ("dark", "blocked", "frozen", "blurred", "confidence", "class_mix", "few_products", "silent", "low_score")
    alarm = {"command": (), "webhook": None, "anomalies": kinds, "cooldown_minutes": 720, "timeout_minutes": 720}
    review = {"tool": "labelme", "every_seconds": 60, "spot_check_hours": 6, "most_mb": 1000, "least_score": None}
    assert read_settings(write_text(tmp_path / "monitor.yaml", USUAL)).model_dump() == {
        "bundle": "live",
        "sources": {"a": "."},
        "state": "monitor_state",
        "every_seconds": 2,
        "hours": None,
        "window": 40,
        "history_frames": 1_000_000,
        "host": "127.0.0.1",
        "port": 9108,
        "device": "auto",
        "threads": None,
        "alarm": alarm,
        "review": review,
    }


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("history_frames: 1e6", "history_frames", 1_000_000),
        ("port: ' 9200.0'", "port", 9200),
        ("port:", "port", 9108),
        ("alarm:", "alarm.cooldown_minutes", 720),
        ("  7: 0", "sources", {"a": ".", "7": "0"}),
        ("state: ' my state '", "state", "my state"),
        ("device: 0", "device", "0"),
        ("review: {tool: LABELIMG}", "review.tool", "labelImg"),
        ("alarm: {command: [sleep, 5]}", "alarm.command", ("sleep", "5")),
        ("alarm: {command: sh 'my file.sh'}", "alarm.command", ("sh", "my file.sh")),
        ("alarm: {anomalies: 'dark, frozen silent'}", "alarm.anomalies", ("dark", "frozen", "silent")),
        ("alarm: {anomalies: {dark, frozen}}", "alarm.anomalies", ("dark", "frozen")),
        ("alarm: {anomalies: []}", "alarm.anomalies", ()),
        (r"alarm: {webhook: ' https://shop\anna:pw@host'}", "alarm.webhook", r"https://shop\anna:pw@host"),
    ],
)
def test_a_setting_is_read_as_people_write_it(tmp_path, line, key, value):
    read = attrgetter(key)(read_settings(write_text(tmp_path / "monitor.yaml", USUAL + line)))
    assert read == value and type(read) is type(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "monitor.yaml must hold settings, such as 'bundle: ...'"),
        ("bundle: live", "monitor.yaml: sources must be names"),
        ("bundel: live", "monitor.yaml: bundel is not a setting. Did you mean 'bundle'"),
        (USUAL + "prot:", "Did you mean 'port'"),
        (USUAL + "folder: /", "folder is not a setting"),
        (USUAL + "7: 1", "7 is not a setting"),
        (USUAL + "port: 1.5", "port must be a whole number from 0 to 65535"),
        (USUAL + "port: yes", "port must be a whole number"),
        (USUAL + "every_seconds: .nan", "every_seconds must be a number"),
        (USUAL + "hours: [7:00, 22:00]", "hours must be a span"),
        (USUAL + "alarm: sh retrain.sh", "alarm must hold settings, such as 'command: ...'"),
        (USUAL + "review: {tol: labelme}", "review.tol is not a setting. Did you mean 'tool'"),
        (USUAL + "review: {least_score: 80}", "review.least_score must be a number from 0 to 1"),
        (USUAL + "alarm: {anomalies: [darkness]}", "alarm.anomalies must be a list out of dark"),
        (USUAL + "alarm: {command: curl 'secret}", "alarm.command must be a command"),
        (USUAL + "alarm: {webhook: 'file:///etc/hosts'}", "starts with http"),
        (USUAL + "alarm: {webhook: 'http://me:secret#1@host/'}", "%23"),
        (USUAL + "alarm: {webhook:https://host/secret}", "alarm.webhook... is not a setting. Did you mean 'webhook'"),
        (USUAL + "  a: other", "line 4 is not valid YAML: a is there twice"),
        (USUAL + "  b: rtsp://me:secret@camera: x", "line 4 is not valid YAML"),
        (USUAL + "  rtsp://me:secret@camera:", "sources must be names"),
        (USUAL + "  b: me:secret@camera/live", "camera/live, is no folder"),
        (USUAL + "  b: 192.0.2.10:554/live", "554/live, is no folder"),
        (USUAL, "live does not exist"),
    ],
)
def test_a_mistake_in_the_settings_is_named(cli, tmp_path, text, cause):
    code, _, error = cli("monitor", write_text(tmp_path / "monitor.yaml", text), "--once")
    assert code == 1 and cause in error and error.count("\n") == 1 and "secret" not in error


KEYS = [
    *Settings.model_fields,
    *(f"alarm.{name}" for name in AlarmSettings.model_fields),
    *(f"review.{name}" for name in ReviewSettings.model_fields),
]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.dates() | st.just("me:secret@host") | st.text()
VALUES = SCALARS | st.lists(SCALARS | st.lists(SCALARS), max_size=3) | st.dictionaries(st.integers(), SCALARS)


@settings(max_examples=300)
@given(key=st.sampled_from(KEYS), value=VALUES)
def test_any_value_is_taken_or_refused_in_one_line_that_names_its_key(tmp_path_factory, key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    path = write_text(tmp_path_factory.getbasetemp() / "monitor.yaml", yaml.safe_dump(yaml.safe_load(USUAL) | value))
    try:
        assert "secret" not in repr(read_settings(path).alarm)
    except UserError as error:
        assert str(error).startswith(f"{path}: {key}") and "\n" not in str(error) and "secret" not in str(error)


def test_the_example_settings_and_opening_hours(tmp_path):
    example = (REPOSITORY / "examples/store/monitor.yaml").read_text()
    as_copied = example.replace("sh retrain", "sh\N{NO-BREAK SPACE}retrain")
    read = read_settings(write_text(tmp_path / "monitor.yaml", f"\ufeff{as_copied}hours: 22:00 - 6:30"))
    assert (read.bundle_folder, read.alarm.command) == (tmp_path / "live", ("sh", "retrain.sh"))
    assert [read.is_open(datetime.time(hour)) for hour in (21, 23, 6, 7)] == [False, True, True, False]


def test_predicting_does_not_import_pydantic(tmp_path):
    released = REPOSITORY / "tests/fixtures/released/0.4.0"
    program = "import sys; from supermarket.cli import main; sys.exit(main() or 'pydantic' in sys.modules)"
    arguments = ["predict", released / "detector_onnxruntime", released / "shop/images/val", "--out", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", program, *arguments], check=False).returncode == 0
