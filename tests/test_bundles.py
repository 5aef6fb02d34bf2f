"""A bundle on a store's device."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import edge_command, read_lines

import supermarket
from supermarket.errors import UserError
from supermarket.runtime.backends import BACKENDS
from supermarket.runtime.bundles.bundle import Bundle


@pytest.fixture
def edited(bundle_of, tmp_path, monkeypatch):
    """A copy of the detector's ncnn bundle with changes to its manifest, on a device with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def edit(change=lambda stored: None):
        folder = shutil.copytree(bundle_of("detector", "ncnn"), tmp_path / "copy", dirs_exist_ok=True)
        stored = json.loads((folder / "bundle.json").read_text())
        change(stored)
        (folder / "bundle.json").write_text(json.dumps(stored))
        return folder

    return edit


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stored: stored.update(format_version=2), "has format version 2.*Upgrade"),
        (lambda stored: stored.update(backend="os"), "The back end must be one of onnxruntime, .*not 'os'"),
        (lambda stored: stored.update(decoder="centres"), "The box decoder must be one of yolov5, .*not 'centres'"),
        (lambda stored: stored.update(task="depth"), "The task must be one of detection, .*not 'depth'"),
        (lambda stored: stored.pop("anchors"), "damaged or incomplete"),
        (lambda stored: stored["class_names"].pop(), "damaged or incomplete"),
        (lambda stored: stored["files"].pop("reference"), "damaged or incomplete"),
        (lambda stored: stored["files"]["model"].update(name="../x"), "lacks ../x"),
        (lambda stored: stored["files"]["weights"].update(sha256="0"), r"\.bin is damaged"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(edited, change, cause):
    with pytest.raises(UserError, match=cause):
        supermarket.load(edited(change))


def test_a_bundle_names_its_decoder_and_one_that_names_none_is_yolov5s(edited, bundle_of, blocks):
    photo = blocks.parent / "images/val/1.png"
    folder = bundle_of("detector", "ncnn")
    stored = json.loads((folder / "bundle.json").read_text())
    assert (stored["task"], stored["decoder"], stored["strides"]) == ("detection", "yolov5", [8, 16, 32])
    assert np.shape(stored["anchors"]) == (3, 3, 2)
    assert "decoder" not in json.loads((bundle_of("unet", "ncnn") / "bundle.json").read_text())

    expected = supermarket.load(folder)(photo)
    found = supermarket.load(edited(lambda stored: stored.pop("decoder")))(photo)
    assert len(expected) == 4 and found.labels == expected.labels
    np.testing.assert_array_equal(found.boxes, expected.boxes)


def test_a_bundle_is_read_and_copied_by_paths_given_as_text(bundle_of, tmp_path):
    copy = Bundle.read(str(bundle_of("detector", "ncnn"))).copied_to(str(tmp_path))
    assert Bundle.read(str(tmp_path / "bundle.json")) == copy
    with pytest.raises(UserError, match="mistyped is not a bundle"):
        Bundle.read(str(tmp_path / "mistyped"))


def test_another_machine_drops_a_precision_that_is_wrong_there_and_remembers(edited, monkeypatch):
    folder = edited(lambda stored: stored["parity"].update(machine="another", fastest="bfloat16"))
    kind, calls = BACKENDS.get("ncnn"), []
    run = kind.__call__

    def wrong_in(*precisions):
        def call(self, pixels):
            calls.append(self.precision)
            return [output * (1.2 if self.precision in precisions else 1) for output in run(self, pixels)]

        monkeypatch.setattr(kind, "__call__", call)

    wrong_in("float32", "float16", "bfloat16")
    with pytest.raises(UserError, match=r"does not reproduce.*the output stride8 is off by"):
        supermarket.load(folder)
    wrong_in("float16", "bfloat16")
    assert "float32" in supermarket.load(folder).runs_on
    calls.clear()
    assert "float32" in supermarket.load(folder).runs_on and not calls


@pytest.mark.parametrize(("model", "backend"), [("detector", "ncnn"), ("detector", "onnxruntime"), ("unet", "ncnn")])
def test_the_edge_requirements_are_enough(bundle_of, blocks, tmp_path, model, backend):
    photo = blocks.parent / "images/val/1.png"
    arguments = ["predict", bundle_of(model, backend), photo, "--out", tmp_path]
    if model == "detector":
        arguments.append("--save-txt")
    subprocess.run(edge_command(backend, *arguments), check=True)
    (line,) = read_lines(tmp_path / "predictions.jsonl")
    assert len(line["boxes"]) == 4 if model == "detector" else os.path.exists(line["mask"])


def test_benchmark_reports_latency_throughput_memory_and_size(cli, bundle_of, blocks, tmp_path):
    folder = bundle_of("detector", "onnxruntime")
    assert cli("benchmark", folder, blocks.parent / "images/val/1.png", "--runs", 5, "--out", "b.json")[0] == 0
    figures = json.loads((tmp_path / "b.json").read_text())
    assert figures["size_mb"] == pytest.approx(sum(file.stat().st_size for file in folder.glob("[!.]*")) / 1e6)
    assert figures["input_wh"] == [96, 64] and 0 < figures["latency_ms"]["p50"] <= figures["latency_ms"]["p99"]
    assert figures["photos_per_second"] > 0 and figures["peak_memory_mb"] > figures["size_mb"]


def test_threads_may_share_a_predictor(bundle_of, blocks):
    from concurrent.futures import ThreadPoolExecutor

    predictor = supermarket.load(bundle_of("detector", "openvino"), threads=1)
    photos = sorted((blocks.parent / "images/train").iterdir())
    with ThreadPoolExecutor(4) as pool:
        together = [found.boxes for found in pool.map(predictor, photos)]
    np.testing.assert_equal(together, [predictor(photo).boxes for photo in photos])


def test_no_conversion_or_prediction_calls_home_or_runs_pip(trained, blocks, tmp_path):
    offline = ["unshare", "--net", "--map-root-user"]
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.run([*offline, "true"]).returncode:
        pytest.skip("needs strace, and a network namespace of its own")
    program = f"""
import sys
from supermarket.cli import main
for backend in {list(BACKENDS)}:
    options = ["--work-dir", backend, "--cfg-options", "parity_photos=1"]
    assert not main(["deploy", f"configs/deploy/{{backend}}.py", sys.argv[1], *options])
    assert backend == "tensorrt" or not main(["predict", backend, sys.argv[2], "--out", "out"])
"""
    # Some packages keep quiet where they see CI, or a choice saved in the home folder.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    trace = ["strace", "-f", "--seccomp-bpf", "-s", "200", "-e", "trace=connect,sendto,sendmsg,sendmmsg,execve"]
    command = [
        *offline,
        *trace,
        "-o",
        "calls",
        sys.executable,
        "-c",
        program,
        trained / "best.pth",
        blocks.parent / "images/val",
    ]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert any("execve" in call and "pnnx" in call for call in calls), "the trace must reach the converters"
    assert [call for call in calls if re.search(r'AF_INET|execve.*["/ ]pip3?[" ]', call)] == []
    assert Bundle.read(tmp_path / "mnn").backend == "mnn"
