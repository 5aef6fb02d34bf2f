import os
import pickle
import sys
from dataclasses import replace

import pytest
import torch
from support import BLOCK_COLOURS, write_text

import supermarket
from supermarket.engine.loading import read_checkpoint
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
    torch.save(stored, tmp_path / "old.pth")
    assert supermarket.load(tmp_path / "old.pth").trained_on.to_dict() == {**stored["data"], "unlabelled": "auto"}
