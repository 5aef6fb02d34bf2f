import csv
import json

import pytest
from support import NANO, tiny_flags

from supermarket.engine import load_config, tuning


def trials_in(folder):
    with (folder / "trials.csv").open() as table:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(table)]


def test_the_winner_is_a_config_that_repeats_its_score(cli, blocks, trained, tmp_path):
    command = ["tune", NANO, *tiny_flags(blocks, "search", 1), "--weights", trained / "best.pth", "--trials", 2]
    assert cli(*command)[0] == 0
    first, second = trials = trials_in(tmp_path / "search")
    assert (first["lr"], first["mosaic"]) == (0.002, 0.5) and second["lr"] != 0.002
    assert cli("train", "search/best_config.py", "--work-dir", "again")[0] == 0
    assert (
        json.loads((tmp_path / "again/metrics.json").read_text())["mAP"] == max(trial["score"] for trial in trials) > 0
    )
    assert "another config, data or options" in cli(*command, "--seed", 1)[2]
    assert "search.lr needs" in cli(*command, "--cfg-options", "search.lr.key=nowhere")[2]
    assert "may have a max_value" in cli(*command, "--cfg-options", "search.zoom.most=0.5")[2]


def test_an_interrupted_search_carries_on_and_climbs(blocks, tmp_path, monkeypatch):
    """With a known hill in place of training."""
    asked = []

    def hill(config, options, work_dir):
        asked.append(options["optim_wrapper.optimizer.lr"])
        if len(asked) == 9:
            raise KeyboardInterrupt
        return -abs(asked[-1] / 0.008 - 1) - abs(options["augmentations.low.1.scale"] / 0.1 - 1)

    monkeypatch.setattr(tuning, "_score", hill)
    options = {"data": blocks, "work_dir": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        tuning.tune(NANO, options, 80)
    winner = load_config(tuning.tune(NANO, options, 80))
    assert len(trials_in(tmp_path)) == 80 and asked[8] == asked[9] and len(set(asked)) > 70
    assert max(trial["brightness"] for trial in trials_in(tmp_path)) <= 0.9
    assert winner.optim_wrapper.optimizer.lr == pytest.approx(0.008, rel=0.25)
    assert winner.augmentations.low[1].scale == pytest.approx(0.1, rel=0.25) and winner.model.width_multiple == 0.25
