"""mmengine finds another package's configs only in the layout of its ``mim`` installer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from mmengine.config import Config


@contextmanager
def finding_bases_in(folder: Path) -> Iterator[None]:
    """A ``_base_`` that is not beside its config is looked for in ``folder``."""
    usual = Config._get_cfg_path

    def path_of(base: str, config: str) -> tuple[str, str | None]:
        path, scope = usual(base, config)
        return (str(folder / base), None) if not Path(path).exists() and (folder / base).is_file() else (path, scope)

    with patch.object(Config, "_get_cfg_path", staticmethod(path_of)):
        yield
