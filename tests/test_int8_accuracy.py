"""``deploy`` measures what INT8 loses against the float model."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import write_photo

from supermarket.compression.rewriting import calibrated
from supermarket.deploy import deploy
from supermarket.engine.checkpoints.loading import read_checkpoint
from supermarket.errors import UserError
from supermarket.runtime.bundles.bundle import Bundle

INT8 = "configs/deploy/onnxruntime_int8.py"


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_sound_export_records_what_test_gives_for_both_models(cli, trained, tmp_path):
    code, said, _ = cli("deploy", INT8, trained / "best.pth", "--work-dir", "out", "--cfg-options", "parity_photos=2")
    assert code == 0 and "On 6 validation photos, mAP is" in said
    assert cli("test", "out", "--out", "int8.json")[0] == 0
    figures = json.loads((tmp_path / "out/bundle.json").read_text())["parity"]["accuracy"]
    scores = [json.loads(path.read_text())["mAP"] for path in (trained / "metrics.json", tmp_path / "int8.json")]
    assert [figures["float"], figures["int8"]] == pytest.approx(scores, abs=1e-3)
    assert figures["max_drop"] == pytest.approx(0.02 + 0.45 / 24**0.5, abs=1e-4)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_ruinous_calibration_fails_and_leaves_the_old_bundle(bundle_of, trained, tmp_path, is_quantized):
    """The photos of a covered camera have no labels, so the loss is measured on the training data's."""
    checkpoint, options = trained / "best.pth", {"parity_photos": 1, "data": str(tmp_path / "dark")}
    write_photo(tmp_path / "dark/a.png", pixels=np.full((96, 96, 3), 8, np.uint8))
    if is_quantized:
        calibrated(read_checkpoint(checkpoint), checkpoint, options["data"], 1).save(tmp_path / "quantized.pth")
        checkpoint = tmp_path / "quantized.pth"
    folder = shutil.copytree(bundle_of("detector", "onnxruntime"), tmp_path / "bundle")
    before, in_floats = files_of(folder), json.loads((trained / "metrics.json").read_text())["mAP"]
    with pytest.raises(UserError, match=rf"mAP is {in_floats:.4f} in floats and 0\.[01].* max_drop allows 0\.11"):
        deploy(INT8, checkpoint, folder, options)
    assert files_of(folder) == before


def test_a_segmentor_is_held_to_a_stated_budget_on_a_sample(trained_unet, tmp_path):
    options = {"max_drop": -0.5, "accuracy_photos": 3, "parity_photos": 1, "int8.calibration_photos": 4}
    with pytest.raises(UserError, match=r"On 3 validation photos, mIoU is 0\.[89].* allows -0\.5"):
        deploy(INT8, trained_unet / "best.pth", tmp_path / "out", options)
    assert not list(tmp_path.rglob("bundle.json"))


def test_without_labels_the_export_says_that_nothing_was_measured(trained, blocks, tmp_path, caplog):
    checkpoint = read_checkpoint(trained / "best.pth")
    replace(checkpoint, trained_on=replace(checkpoint.trained_on, path=None)).save(tmp_path / "a.pth")
    photos = shutil.copytree(blocks.parent / "images/train", tmp_path / "photos")
    bundle = deploy(INT8, tmp_path / "a.pth", tmp_path / "out", {"data": str(photos), "parity_photos": 1})
    assert bundle.parity["accuracy"]["measured"] is False and "No labels are at hand" in caplog.text


def test_a_faulty_label_does_not_switch_the_budget_off(trained, blocks, tmp_path):
    data = shutil.copytree(blocks.parent, tmp_path / "data")
    (data / "labels/val/0.txt").write_text("99 0.5 0.5 0.1 0.1")
    with pytest.raises(UserError, match=r"0\.txt, line 1: class 99"):
        deploy(INT8, trained / "best.pth", tmp_path / "out", {"data": str(data), "parity_photos": 1})
    assert not (tmp_path / "out").exists()


def test_compress_leaves_the_judging_to_its_own_budget(compressed):
    assert "accuracy" not in Bundle.read(compressed / "bundle").parity
