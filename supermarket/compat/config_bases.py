"""Where a config's bases lie. mmengine has no public way to add a folder of them, or to list them."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmengine.config import Config

from supermarket.support.imports import undoing_import_effects

STOCK_LIBRARIES = ("mmdet", "mmseg")


@contextmanager
def finding_bases_in(folder: Path) -> Iterator[list[tuple[str, str]]]:
    """Look in ``folder`` for a ``_base_`` that is not beside its config.

    Gives a list that gets the path of each config that is read within the block, paired with that of each of its bases.
    """
    usual = Config._get_cfg_path
    inherited = []

    def path_of(base: str, config: str) -> tuple[str, str | None]:
        with undoing_import_effects():  # mmengine finds another package through pkg_resources.
            path, scope = usual(base, config)
        if not Path(path).exists() and (folder / base).is_file():
            path, scope = str(folder / base), None
        inherited.append((config, path))
        return path, scope

    with patch.object(Config, "_get_cfg_path", staticmethod(path_of)):
        yield inherited


def stock_config_path(name: str) -> Path:
    """Return the file that a name such as ``mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py`` stands for."""
    with undoing_import_effects():
        return Path(Config._get_cfg_path(name, "")[0])


@dataclass(frozen=True)
class StockBases:
    """The ``values`` that a config inherits from mmdet's and mmseg's own, as they are before it changes them.

    ``stated_keys`` are the dotted keys that the user's own files set, be it to the stock value.
    """

    values: dict[str, Any]
    stated_keys: frozenset[str]

    def states(self, key: str) -> bool:
        """Whether the user's own files set this dotted key, or one below it."""
        return any(f"{stated}.".startswith(f"{key}.") for stated in self.stated_keys)


def stock_bases_of(filename: str | None, folder: Path) -> StockBases:
    """Return what a config file has from mmdet and mmseg. A config without a file has nothing from them.

    ``folder`` is as for ``finding_bases_in``.
    """
    if filename is None:
        return StockBases({}, frozenset())
    with finding_bases_in(folder) as inherited:
        Config.fromfile(filename, import_custom_modules=False)
    paths = [filename] + [base for config, base in inherited if not _is_stock(config)]

    values: dict[str, Any] = {}
    stated_keys: set[str] = set()
    for path in paths:
        if _is_stock(path):
            values |= Config.fromfile(path, import_custom_modules=False).to_dict()
        elif path.endswith(".py"):
            stated_keys.update(_assigned_keys(Path(path)))
    return StockBases(values, frozenset(stated_keys))


def _assigned_keys(path: Path) -> Iterator[str]:
    """Each dotted key that a config file's own assignments spell out."""
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                yield from _keys_below(ast.unparse(target).removeprefix("_base_."), statement.value)


def _keys_below(key: str, value: ast.expr) -> Iterator[str]:
    yield key
    if isinstance(value, ast.Call):
        for argument in value.keywords:
            yield from _keys_below(f"{key}.{argument.arg}", argument.value)
    elif isinstance(value, ast.Dict):
        for name, entry in zip(value.keys, value.values, strict=True):
            if isinstance(name, ast.Constant):
                yield from _keys_below(f"{key}.{name.value!s}", entry)


def _is_stock(path: str) -> bool:
    specs = filter(None, map(find_spec, STOCK_LIBRARIES))
    return any(Path(path).resolve().is_relative_to(Path(str(spec.origin)).resolve().parent) for spec in specs)
