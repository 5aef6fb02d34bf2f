"""Importing one class of mmdet or mmseg imports their whole model zoos, with matplotlib, pandas and scikit-learn.

That takes longer than PyTorch's own import and most predictions together.
"""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_HEAVY = (
    *("mmdet.models.", "mmdet.utils.", "mmseg.models.", "mmseg.utils."),
    *("mmcv.cnn.", "mmcv.ops.", "mmengine.model.", "mmengine.optim."),
)


class _HollowPackage(ModuleType):
    """Does one of its ``__init__``'s imports when that name is asked for."""

    @cached_property
    def _homes(self) -> dict[str, str]:
        statements = ast.parse(Path(str(self.__file__)).read_bytes()).body
        imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
        return {alias.name: "." * one.level + (one.module or "") for one in imports for alias in one.names}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self._homes:
            raise AttributeError(name)
        return getattr(importlib.import_module(self._homes[name], self.__name__), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A submodule must not hide the function of the same name.
        if not (isinstance(value, ModuleType) and name in self._homes):
            super().__setattr__(name, value)


class _HollowImporter(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.packages: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if f"{name}.".startswith(_HEAVY) else None
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec.loader = self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _HollowPackage(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        self.packages.append(module.__name__)


@contextmanager
def importing_only_what_is_named() -> Iterator[None]:
    """Afterwards the stand-ins are gone, so that a later import, a user's or a registry's, gets the whole package."""
    finder = _HollowImporter()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in reversed(finder.packages):
            parent, _, child = name.rpartition(".")
            vars(sys.modules[parent]).pop(child, None)
            del sys.modules[name]
