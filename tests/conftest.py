import os
import re
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from support import CHAIN, NANO, SHARED_DATA, UNET, tiny_options, write_blocks

# Side by side, two workers' spinning threads would slow each other fivefold. Nothing has imported torch yet.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"

# Tests of tracking turn it on for themselves.
os.environ["SUPERMARKET_TRACKING"] = "off"
os.environ.pop("MLFLOW_TRACKING_URI", None)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a named folder, which only the first of the test processes to ask for it fills."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_of(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder_of


@pytest.fixture(scope="session")
def blocks(made_once) -> Path:
    """The data.yaml of a set that a small model learns in seconds: red, green and blue blocks on grey."""
    return made_once("blocks", write_blocks) / "data.yaml"


@pytest.fixture(scope="session")
def trained(blocks, made_once) -> Path:
    """The work dir of a run that has learnt ``blocks``."""
    from supermarket.engine import train

    options = {"epochs": 60, "train_cfg.val_interval": 10}
    return made_once("trained", lambda folder: train(NANO, tiny_options(blocks, folder, **options)))


@pytest.fixture(scope="session")
def outlined_blocks(made_once) -> Path:
    return made_once("outlined", lambda folder: write_blocks(folder, outlined=True)) / "data.yaml"


@pytest.fixture(scope="session")
def trained_unet(outlined_blocks, made_once) -> Path:
    from supermarket.engine import train

    options = {"epochs": 40, "encoder_weights": None, "train_cfg.val_interval": 10}
    return made_once("unet", lambda folder: train(UNET, tiny_options(outlined_blocks, folder, **options)))


@pytest.fixture(scope="session")
def compressed(trained, made_once) -> Path:
    """The work dir of the detector's whole chain, through to ncnn."""
    from supermarket.chain import compress

    options = {"epochs": 30, "batch_size": 8, "max_drop": 1, "training.train_cfg.val_interval": 10}
    options["stages.prune.flops"] = 0.8
    return made_once("compressed", lambda folder: compress(CHAIN, trained / "best.pth", folder, options))


@pytest.fixture(scope="session")
def bundle_of(trained, trained_unet, made_once):
    """The folder of a bundle of the ``detector`` or the ``unet``, exported once for each set of arguments."""
    from supermarket.deploy import deploy

    def export(model, backend, **options):
        checkpoint = {"detector": trained, "unet": trained_unet}[model] / "best.pth"
        name = re.sub(r"\W+", "_", f"{model} {backend} {options}")
        return made_once(name, lambda folder: deploy(f"configs/deploy/{backend}.py", checkpoint, folder, options))

    return export


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, from an empty folder, and returns its exit code, output and errors."""
    from supermarket.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
