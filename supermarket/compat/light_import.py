"""Importing a few of OpenMMLab's modules without their packages' ``__init__``, so that a command starts sooner.

Importing one class of mmdet or mmseg imports their whole model zoos, with matplotlib, pandas and scikit-learn. That
takes longer than PyTorch's own import and most predictions together. This module hooks into the imports of the whole
process, so only the command line uses it.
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

from typing_extensions import override

_HEAVY_PACKAGES = (
    "mmcv.cnn.",
    "mmcv.ops.",
    "mmdet.models.",
    "mmdet.utils.",
    "mmengine.model.",
    "mmengine.optim.",
    "mmseg.models.",
    "mmseg.utils.",
)


def _parent_of(module_name: str) -> str:
    return module_name.rpartition(".")[0]


class _HollowPackage(ModuleType):
    """Stands in for a package, and does one of its ``__init__``'s imports when that name is asked for."""

    @cached_property
    def _homes(self) -> dict[str, str]:
        """The module, often a relative name, from which ``__init__`` imports each name."""
        homes = {}
        for statement in ast.parse(Path(str(self.__file__)).read_bytes()).body:
            if isinstance(statement, ast.ImportFrom):
                for alias in statement.names:
                    homes[alias.name] = "." * statement.level + (statement.module or "")
        return homes

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self._homes:
            raise AttributeError(name)
        return getattr(importlib.import_module(self._homes[name], self.__name__), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A submodule must not hide the function of the same name.
        if not (isinstance(value, ModuleType) and name in self._homes):
            super().__setattr__(name, value)


class _HollowImporter(MetaPathFinder, Loader):
    """Answers the import of a heavy package with a hollow one, and lists those in ``packages``."""

    def __init__(self) -> None:
        self.packages: list[str] = []

    @override
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not f"{name}.".startswith(_HEAVY_PACKAGES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.submodule_search_locations is None:  # Not a package.
            return None
        spec.loader = self
        return spec

    @override
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _HollowPackage(spec.name)

    @override
    def exec_module(self, module: ModuleType) -> None:
        self.packages.append(module.__name__)


class _KeptModules(MetaPathFinder, Loader):
    """Answers the import of a module that has already run, within a hollow package, with that very module.

    Run again, it would define and register its classes twice. Left in ``sys.modules``, it would be found there, and
    Python would neither import its real package nor make it an attribute of that.
    """

    def __init__(self, modules: dict[str, ModuleType]) -> None:
        self._modules = modules

    @override
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        own_spec = self._modules[name].__spec__
        return ModuleSpec(name, self, origin=self._modules[name].__file__, loader_state=own_spec)

    @override
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules.pop(spec.name)

    @override
    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__ = module.__spec__.loader_state
        # Its own imports do not run again, and may be the only ones of some modules beside it.
        for name in list(self._modules):
            if _parent_of(name) == _parent_of(module.__name__):
                importlib.import_module(name)


@contextmanager
def importing_only_what_is_named() -> Iterator[None]:
    """Within the block, importing a name from a heavy package runs only the module that defines it.

    Afterwards those packages count as not imported, so a later import, a user's or a registry's, gets them whole.
    """
    importer = _HollowImporter()
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        for name in reversed(importer.packages):
            parent, _, child = name.rpartition(".")
            vars(sys.modules[parent]).pop(child, None)
            del sys.modules[name]
        orphans = [name for name in list(sys.modules) if _parent_of(name) in importer.packages]
        sys.meta_path.insert(0, _KeptModules({name: sys.modules.pop(name) for name in orphans}))
