import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import NANO, PASSWORD, fetched, free_port, tiny_flags, wait_for, write_text

import supermarket
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.tracking.redaction import without_secrets
from supermarket.tracking.store import Store


@pytest.fixture(autouse=True)
def tracking_on(monkeypatch):
    monkeypatch.delenv("SUPERMARKET_TRACKING")


@pytest.fixture
def server(tmp_path, monkeypatch):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    (tmp_path / "server").mkdir()
    process = psutil.Popen(command, cwd=tmp_path / "server", env=os.environ | quiet, stderr=subprocess.DEVNULL)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url := f"http://127.0.0.1:{port}")
    yield url
    for member in [*process.children(recursive=True), process]:
        member.kill()


def test_a_run_is_logged_to_the_local_store(cli, blocks, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["commit", "-qm", "Start", "--allow-empty"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    code, out, _ = cli("train", NANO, *tiny_flags(blocks, "run"))
    assert code == 0 and f"Tracked in MLflow at sqlite:///{tmp_path}/work_dirs/mlflow/mlflow.db" in out

    store, origin = Store(), supermarket.load("run/best.pth").origin
    run = store.run_tagged(origin["run"])
    assert run.info.status == "FINISHED" and (run.data.params["epochs"], run.data.params["optimizer.lr"]) == (
        "2",
        "0.002",
    )
    assert run.data.tags["git_commit"] == origin["git_commit"] == commit
    assert run.data.tags["data_fingerprint"] == fingerprint_of(Dataset(blocks))
    with open("run/history.csv") as history:
        losses = [(int(row["epoch"]), float(row["loss"])) for row in csv.DictReader(history)]
    assert [(point.step, point.value) for point in store.client.get_metric_history(run.info.run_id, "loss")] == losses
    copy = tmp_path / store.client.download_artifacts(run.info.run_id, "", str(tmp_path / "work_dirs"))
    assert (copy / "best.pth").read_bytes() == (tmp_path / "run/best.pth").read_bytes() and (
        copy / "plots/curves.png"
    ).exists()
    from mlflow.telemetry import get_telemetry_client

    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true" and get_telemetry_client() is None


def test_an_outage_costs_no_training_and_versions_work_on_a_server(
    cli, server, blocks, trained, bundle_of, tmp_path, monkeypatch
):
    with monkeypatch.context() as outage:
        outage.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
        outage.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        code, _, error = cli("train", NANO, *tiny_flags(blocks, "run", 1))
    assert (
        code == 0
        and "not tracked in full" in error
        and "secret" not in error
        and (tmp_path / "run/metrics.json").exists()
    )
    wait_for(lambda: fetched(f"{server}/health") == "OK", seconds=120)
    assert cli("versions", "log", "run")[0] == cli("versions", "log", trained)[0] == 0

    bundle = bundle_of("detector", "onnxruntime")
    assert cli("versions", "promote", "shelf", bundle, "--to", "live")[0] == 0
    out = cli("versions", "trace", "live")[1]
    run = Store().run_tagged(json.loads((trained / "run.json").read_text())["origin"]["run"])
    assert run.info.run_id in out and fingerprint_of(Dataset(blocks)) in out and run.data.metrics["epoch"] == 60

    code, _, error = cli("versions", "promote", "shelf", "run/best.pth", "--to", "live")
    assert code == 1 and "Refusing version 2 of shelf, and version 1 stays: its mAP is 0.0" in error
    good = read_checkpoint(trained / "best.pth")
    replace(good, class_names=("other", *good.class_names[1:])).save(tmp_path / "renamed.pth")
    assert "it lacks red" in cli("versions", "promote", "shelf", "renamed.pth")[2]
    assert "its mAP is" in cli("versions", "promote", "shelf", "3", "--retired", "red")[2]
    assert "none to go back to" in cli("versions", "rollback", "shelf")[2]

    assert cli("versions", "promote", "shelf", bundle)[0] == 0
    assert [line[:3] for line in cli("versions", "show", "shelf")[1].splitlines()] == ["  1", "  2", "  3", "* 4"]
    mine = write_text(tmp_path / "mine/bundle.json", "mine")
    for action in (["fetch", "shelf", 2, "--to", mine], ["rollback", "shelf", "--to", mine.parent]):
        assert "is not from versions" in cli("versions", *action)[2] and mine.read_text() == "mine"
    assert "Version 1 of shelf is current" in cli("versions", "rollback", "shelf", "--to", "back")[1]
    assert (tmp_path / "back/bundle.json").read_bytes() == (bundle / "bundle.json").read_bytes()
    assert cli("versions", "fetch", "shelf", 2, "--to", "two.pth")[0] == 0
    assert (tmp_path / "two.pth").read_bytes() == (tmp_path / "run/best.pth").read_bytes()
    assert "Did you mean 'shelf'" in cli("versions", "show", "shelv")[2]


def test_no_photo_secret_or_file_of_the_user_is_sent(cli, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    assert (run / "plots/predictions.jpg").exists() and (run / "plots/batch.jpg").exists()
    for name in ("sales.csv", "credentials.json", "report.json", "camera.log", "mine.pth", "plots/aisle.png"):
        write_text(run / name, "the user's own")
    hook = {"hook.api_key": PASSWORD, "hook.url": f"https://me:{PASSWORD}@example.com/{PASSWORD}?key={PASSWORD}"}
    record = json.loads((run / "run.json").read_text())
    write_text(run / "run.json", json.dumps(record | {"params": record["params"] | hook}))
    write_text(run / "options.json", json.dumps(hook))
    write_text(run / "resolved_config.py", f"hook = dict(token='{PASSWORD}', url={hook['hook.url']!r}, every=2)")
    write_text(run / "train.log", f"Posting to {hook['hook.url']} failed")

    assert cli("versions", "log", run)[0] == 0
    (sent,) = tmp_path.glob("work_dirs/mlflow/artifacts/*/artifacts")
    assert {file.relative_to(sent).as_posix() for file in sent.rglob("*.*")} == {
        *("best.pth", "last.pth", "metrics.json", "history.csv"),
        *("run.json", "options.json", "resolved_config.py", "train.log"),
        *("plots/curves.png", "plots/pr_curves.png", "plots/confusion_matrix.png"),
    }
    config = (sent / "resolved_config.py").read_text()
    assert config == "hook = dict(token='***', url='https://example.com/***', every=2)"
    stored = [file for file in (tmp_path / "work_dirs").rglob("*") if file.is_file()]
    assert not [file for file in stored if PASSWORD.encode() in file.read_bytes()]


@given(st.text(), st.sampled_from(["api_key", "hook.PASSWORD", "access_token"]))
def test_settings_without_their_secrets_are_still_json(secret, name):
    assert json.loads(without_secrets(json.dumps({name: secret, "epochs": "3"}))) == {name: "***", "epochs": "3"}


def test_a_store_in_s3_without_boto3_names_it(cli, trained, monkeypatch):
    Store().client.create_experiment("in S3", "s3://bucket/runs")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in S3")
    for module in ("boto3", "botocore"):
        monkeypatch.setitem(sys.modules, module, None)
    code, _, error = cli("versions", "log", trained)
    assert code == 1 and "pip install boto3" in error and "full install" not in error


def test_a_compressed_bundle_names_the_chain_and_the_run_before(compressed, trained):
    chain, first = (json.loads((folder / "run.json").read_text()) for folder in (compressed, trained))
    assert supermarket.load(compressed / "bundle").origin == chain["origin"] != first["origin"]
    assert chain["params"]["checkpoint_run"] == first["origin"]["run"]


def test_the_fingerprint_follows_contents_alone(blocks, tmp_path):
    copy, original = shutil.copytree(blocks.parent, tmp_path / "moved"), fingerprint_of(Dataset(blocks))
    labels = copy / "labels/train/0.txt"
    write_text(labels, labels.read_text().replace("\n", "\r\n"))
    assert fingerprint_of(Dataset(copy)) == original
    write_text(labels, labels.read_text().partition("\n")[2])
    relabelled = fingerprint_of(Dataset(copy))
    shutil.copy(copy / "images/val/1.png", copy / "images/val/2.png")
    assert len({original, relabelled, fingerprint_of(Dataset(copy))}) == 3
