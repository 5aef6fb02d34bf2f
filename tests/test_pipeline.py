import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from support import NANO, REPOSITORY, write_text


def test_dvc_reruns_only_what_a_changed_label_affects(blocks, trained, tmp_path):
    for name in ("dvc.yaml", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        write_text(tmp_path / name, (REPOSITORY / name).read_text())
    shutil.copytree(REPOSITORY / "configs", tmp_path / "configs")
    shop = shutil.copytree(blocks.parent, tmp_path / "shop")
    write_text(shop / "data.yaml", f"{blocks.read_text()}test: images/test\n")
    for kind in ("images", "labels"):
        shutil.copytree(shop / kind / "val", shop / kind / "test")
    params = yaml.safe_load((REPOSITORY / "params.yaml").read_text())
    params["train"] = {"config": NANO, "flags": f"--weights {trained}/best.pth --img-size 96 --epochs 1"}
    params["compress"] = {"config": "configs/compress/calibrate.py", "flags": "--cfg-options deploy=None max_drop=1"}
    params["deploy"] = {"config": "configs/deploy/onnxruntime.py", "flags": "--cfg-options parity_photos=1"}
    params["test"]["split"] = "test"
    write_text(tmp_path / "params.yaml", yaml.safe_dump(params))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment["DVC_SITE_CACHE_DIR"] = str(tmp_path / ".dvc/tmp/site")

    def run(command):
        result = subprocess.run(command.split(), cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def stages_run(arguments=""):
        return re.findall(r"Running stage '(\w+)'", run(f"dvc repro {arguments}"))

    def drop_a_box(split):
        file = shop / f"labels/{split}/0.txt"
        file.write_text(file.read_text().partition("\n")[2])

    run("git init -q")
    assert run("dvc config core.analytics").strip() == "false"
    assert stages_run() == ["data", "train", "compress", "deploy", "test"]
    drop_a_box("test")
    assert stages_run() == ["data", "test"]
    assert json.loads((tmp_path / "work_dirs/pipeline/metrics.json").read_text())["boxes"] == 23
    write_text(shop / "labels/train/1.txt", (shop / "labels/train/1.txt").read_text().replace("\n", "\r\n"))
    assert stages_run() == ["data"]
    drop_a_box("train")
    assert stages_run("data") == ["data"]
    assert list(json.loads(run("dvc status --json"))) == ["train"]
