"""Finding and reading a config, and applying the command line's changes to it."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.utils import import_modules_from_strings

from supermarket.compat.config_bases import STOCK_LIBRARIES, finding_bases_in, stock_config_path
from supermarket.errors import UserError, did_you_mean
from supermarket.formats.paths import absolute

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# Keys that mmengine reads and that the shipped configs leave out.
OPTIONAL_KEYS = (
    "activation_checkpointing",
    "algorithm",
    "auto_scale_lr",
    "compile",
    "find_unused_parameters",
    "custom_imports",
    "load_from",
    "log_level",
    "log_processor",
    "randomness",
    "resume",
    "sync_bn",
    "visualizer",
)


def load_config(name: str | Path) -> Config:
    """Read a config file, or a shipped one by its name, such as ``configs/yolov5s_supermarket.py``, from any folder.

    A config that inherits one of mmdet's or mmseg's, or a name such as
    ``mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py``, gives a training config of this package.
    """
    is_stock_name = str(name).partition("::")[0] in STOCK_LIBRARIES
    path = _stock_path(str(name)) if is_stock_name else absolute(name)
    if not path.is_file():
        shipped = {
            f"configs/{file.relative_to(SHIPPED_CONFIGS).as_posix()}": file for file in SHIPPED_CONFIGS.rglob("*.py")
        }
        if Path(name).as_posix() not in shipped:
            raise UserError(f"The config {name} does not exist.{did_you_mean(str(name), shipped)}")
        path = shipped[Path(name).as_posix()]
    if path.suffix != ".py":
        raise UserError(f"{name} is not a config. Give a Python file, such as configs/yolov5s_supermarket.py.")
    try:
        with finding_bases_in(SHIPPED_CONFIGS.parent):
            config = Config.fromfile(path, import_custom_modules=False)
    except Exception as error:  # A config is a program and can raise anything.
        raise UserError(f"Cannot read the config {name}: {type(error).__name__}: {error}") from error
    if "custom_imports" in config and not path.is_relative_to(SHIPPED_CONFIGS) and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # As Python does for a script, but behind what is installed.
    import_custom_modules(config)
    return adopted(config)


def adopted(config: Config) -> Config:
    """Return a config of mmdet's or mmseg's as a training config of this package, and any other as it is."""
    model = config.get("model")
    if not isinstance(model, Mapping):
        return config
    library = model.get("_scope_", config.get("default_scope"))
    if library not in STOCK_LIBRARIES:
        return config
    from supermarket.engine.config.stock.adoption import adopt_config  # It imports the library's whole model zoo.

    return adopt_config(config, library)


def _stock_path(name: str) -> Path:
    try:
        return stock_config_path(name)
    except (OSError, ValueError) as error:
        raise UserError(f"The config {name} does not exist.") from error


def import_custom_modules(config: Mapping[str, Any] | Config) -> None:
    """Import the modules of a config's ``custom_imports``, which registers their parts."""
    try:
        import_modules_from_strings(**config.get("custom_imports", {"imports": None}))
    except ImportError as error:
        raise UserError(f"custom_imports: {error}. Put that module beside your config or on PYTHONPATH.") from error


def parse_options(options: Sequence[str]) -> dict[str, Any]:
    """Return ``KEY=VALUE`` words as a dict, with each value read as mmengine reads it."""
    parsed = SimpleNamespace()
    try:
        DictAction([], "options")(None, parsed, list(options))
    except (ValueError, AssertionError) as error:
        raise UserError(
            f"--cfg-options takes KEY=VALUE words with balanced brackets, not {' '.join(options)}."
        ) from error
    return parsed.options


def merge_options(config: Config, options: Mapping[str, Any]) -> None:
    """Set the config's dotted keys to the values of ``options``. Raises a ``UserError`` for an unknown key."""
    known = [*config, *OPTIONAL_KEYS]
    for key in options:
        if key.partition(".")[0] not in known:
            raise UserError(f"The config has no {key.partition('.')[0]!r}.{did_you_mean(key, known)}")
    try:
        config.merge_from_dict(dict(options))
    except (TypeError, KeyError) as error:
        raise UserError(f"--cfg-options does not fit the config: {error}") from error
    import_custom_modules(config)


@contextmanager
def explaining_config_mistakes() -> Iterator[None]:
    """Turn an unknown type or argument into a message. Any other failure keeps its traceback."""
    try:
        yield
    except (KeyError, TypeError) as error:
        cause = str(error.args[0]) if error.args else ""
        if not any(sign in cause for sign in ("is not in the", "unexpected keyword argument", "required positional")):
            raise
        raise UserError(
            f"The config cannot be built: {cause.partition(' Please check')[0].rstrip('.')}. "
            "A new type may need _delete_=True to drop inherited arguments, or custom_imports to be registered."
        ) from error


def inference_settings(config_name: str | None, options: Sequence[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``data``, ``img_size`` and ``device``, from the flags, else the options, else the config."""
    settings = {"data": None, "img_size": None, "device": "auto"}
    config = load_config(config_name) if config_name else Config(dict(settings))
    merge_options(config, parse_options(options))
    for source in (config, flags):
        settings.update({key: source[key] for key in settings if source.get(key) is not None})
    return settings
