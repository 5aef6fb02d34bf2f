"""Where a config's bases lie. mmengine has no public way to add a folder of them, or to list them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmengine.config import Config

STOCK_LIBRARIES = ("mmdet", "mmseg")


@contextmanager
def finding_bases_in(folder: Path) -> Iterator[list[tuple[str, str]]]:
    """Look in ``folder`` for a ``_base_`` that is not beside its config.

    Gives a list that gets the path of each config that is read within the block, paired with that of each of its bases.
    """
    usual = Config._get_cfg_path
    inherited = []

    def path_of(base: str, config: str) -> tuple[str, str | None]:
        path, scope = usual(base, config)
        if not Path(path).exists() and (folder / base).is_file():
            path, scope = str(folder / base), None
        inherited.append((config, path))
        return path, scope

    with patch.object(Config, "_get_cfg_path", staticmethod(path_of)):
        yield inherited


def stock_config_path(name: str) -> Path:
    """Return the file that a name such as ``mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py`` stands for."""
    return Path(Config._get_cfg_path(name, "")[0])


def stock_bases_of(filename: str | None, folder: Path) -> dict[str, Any]:
    """Return what a config file inherits from mmdet's and mmseg's own, as it is before the file changes it.

    ``folder`` is as for ``finding_bases_in``. A config without a file inherits nothing.
    """
    if filename is None:
        return {}
    paths = [filename]
    if not _is_stock(filename):
        with finding_bases_in(folder) as inherited:
            Config.fromfile(filename, import_custom_modules=False)
        paths = [base for config, base in inherited if _is_stock(base) and not _is_stock(config)]
    stock: dict[str, Any] = {}
    for path in paths:
        stock |= Config.fromfile(path, import_custom_modules=False).to_dict()
    return stock


def _is_stock(path: str) -> bool:
    specs = filter(None, map(find_spec, STOCK_LIBRARIES))
    return any(Path(path).resolve().is_relative_to(Path(str(spec.origin)).resolve().parent) for spec in specs)
