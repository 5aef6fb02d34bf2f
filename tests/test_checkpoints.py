import contextlib
import os
import pickle
import shutil
import sys
import zipfile
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import BLOCK_COLOURS, NANO, write_text

import supermarket
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.engine.checkpoints.unpickling import read_tensors_and_values
from supermarket.errors import UserError


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def stored(trained):
    return torch.load(trained / "best.pth", weights_only=True)


def refusal(stored, tmp_path):
    torch.save(stored, tmp_path / "theirs.pth")
    with pytest.raises(UserError, match=r"theirs\.pth") as error:
        supermarket.load(tmp_path / "theirs.pth")
    return str(error.value)


@pytest.mark.parametrize("name", ["best.pth", "last.pth"])
def test_a_checkpoint_is_plain_and_describes_itself(trained, name):
    stored = torch.load(trained / name, weights_only=True)
    assert (stored["format_version"], stored["class_names"]) == (1, list(BLOCK_COLOURS))
    assert stored["preprocessing"]["img_size"] == 96
    assert torch.tensor(stored["model"]["bbox_head"]["anchors"]).shape == (3, 3, 2)
    assert (stored["training"] is None) == (name == "best.pth")


def test_pickled_code_is_refused_by_name(stored, tmp_path):
    assert "mkdir" in refusal({**stored, "note": MakesAFolder(tmp_path / "ran")}, tmp_path)
    (tmp_path / "old.pt").write_bytes(pickle.dumps(MakesAFolder(tmp_path / "ran")))
    with pytest.raises(UserError, match=r"old\.pt is not a checkpoint"):
        supermarket.load(tmp_path / "old.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", ["backbone", "data_preprocessor"])
def test_a_description_cannot_call_a_dotted_type(stored, tmp_path, part):
    stored["model"][part] = {"type": "os.mkdir", "path": str(tmp_path / "ran")}
    assert "'os.mkdir', which is not registered" in refusal(stored, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"type": "planted.Net"}, "planted.Net"),
        ({"_scope_": "planted"}, "_scope_"),
        ({"layers": [[("type", "Concat"), ("_scope_", "planted")]]}, "list of pairs"),
        ({"type": "mmdet.KnowledgeDistillationSingleStageDetector", "teacher_config": "planted.py"}, "not a backbone"),
        ({"init_cfg": {"checkpoint": "other.pth"}}, "init_cfg"),
    ],
)
def test_a_description_cannot_import_or_open_files(stored, tmp_path, monkeypatch, change, cause):
    write_text(tmp_path / "planted.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    stored["model"]["backbone"].update(change)
    assert cause in refusal(stored, tmp_path)
    assert "planted" not in sys.modules


def test_newer_incomplete_and_foreign_files_are_named(stored, tmp_path):
    assert "Upgrade supermarket" in refusal({**stored, "format_version": 2}, tmp_path)
    assert "does not fit the model" in refusal({**stored, "state_dict": {}}, tmp_path)
    assert "class names" in refusal({**stored, "class_names": ["one"]}, tmp_path)
    assert "damaged or incomplete" in refusal({**stored, "data": None}, tmp_path)
    assert "neither" in refusal(stored["state_dict"], tmp_path)


@pytest.mark.parametrize("size", [0, 5000])
def test_a_truncated_file_is_named(trained, tmp_path, size):
    (tmp_path / "cut.pth").write_bytes((trained / "best.pth").read_bytes()[:size])
    with pytest.raises(UserError, match=r"cut\.pth is not a checkpoint: it is truncated"):
        supermarket.load(tmp_path / "cut.pth")


def test_a_failed_save_leaves_the_old_file(trained, tmp_path):
    checkpoint = read_checkpoint(trained / "best.pth")
    checkpoint.save(tmp_path / "a.pth")
    before = (tmp_path / "a.pth").read_bytes()
    with pytest.raises(UserError, match="only tensors and plain values"):
        replace(checkpoint, training={"extra": MakesAFolder("x")}).save(tmp_path / "a.pth")
    assert (tmp_path / "a.pth").read_bytes() == before and os.listdir(tmp_path) == ["a.pth"]


def test_a_checkpoint_of_release_0_1_opens(trained, tmp_path):
    stored = torch.load(trained / "best.pth", weights_only=True)
    stored["data"] = {"path": "/shop", "leave_out": ["tea"], "photos_per_class": [3, 2, 1]}
    del stored["photo_digests"], stored["recipe"]
    torch.save(stored, tmp_path / "old.pth")
    defaults = {"unlabelled": "auto"}
    assert supermarket.load(tmp_path / "old.pth").trained_on.to_dict() == {**stored["data"], **defaults}


def overwrite_a_tensor(path):
    """Zero 4 KB inside the file's largest tensor, and leave its size and its zip directory as they are."""
    with zipfile.ZipFile(path) as archive:
        largest = max((part for part in archive.infolist() if "/data/" in part.filename), key=lambda p: p.file_size)
    with path.open("rb+") as file:
        file.seek(largest.header_offset + largest.file_size // 2)
        file.write(bytes(4096))


@pytest.mark.parametrize(
    "command",
    [
        "test run/last.pth",
        "deploy configs/deploy/onnxruntime.py run/last.pth --work-dir out",
        f"train {NANO} --data {{data}} --weights run/last.pth",
        f"train {NANO} --data {{data}} --work-dir run --resume",
        "compress configs/compress/distill.py {model} --teacher run/last.pth",
    ],
)
def test_an_overwritten_tensor_stops_every_command(cli, trained, blocks, tmp_path, command):
    overwrite_a_tensor(shutil.copytree(trained, tmp_path / "run") / "last.pth")
    code, _, error = cli(*command.format(data=blocks, model=trained / "best.pth").split())
    assert code == 1 and "last.pth is damaged" in error and "checksum" in error


def test_an_overwritten_official_file_is_refused(shared_data, tmp_path):
    (tmp_path / "n.pt").write_bytes((shared_data / "weights/yolov5n.pt").read_bytes())
    overwrite_a_tensor(tmp_path / "n.pt")
    with pytest.raises(UserError, match=r"n\.pt is damaged"):
        supermarket.load(tmp_path / "n.pt")


@given(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=64))
def test_a_file_with_any_bytes_overwritten_is_refused_or_reads_the_same(tmp_path_factory, place, noise):
    path, values = tmp_path_factory.getbasetemp() / "overwritten.pth", {"weight": torch.arange(300.0), "epoch": 7}
    torch.save(values, path)
    with path.open("rb+") as file:
        file.seek(int(place * path.stat().st_size))
        file.write(noise)
    with contextlib.suppress(UserError):
        torch.testing.assert_close(read_tensors_and_values(path), values, rtol=0, atol=0)


def test_a_file_saved_without_checksums_opens(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"weight": torch.ones(3)}, tmp_path / "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_tensors_and_values(tmp_path / "a.pth")["weight"].tolist() == [1, 1, 1]
