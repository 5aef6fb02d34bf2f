"""Reading a PyTorch file without running anything in it."""

import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from supermarket.compat.pickles import MMENGINE_NAMES, standing_in_for
from supermarket.errors import UserError

# What YOLOv5 pickles beside its tensors. None of it is imported or called: each name is answered with a `Pickled`.
_YOLOV5_NAMES = re.compile(
    r"models\.(common|yolo|experimental)\.\w+"
    r"|torch\.nn\.modules\.\w+\.[A-Z]\w+"
    r"|pathlib\.(_local\.)?(Posix|Windows)Path"
)
# OpenMMLab publishes its weights in PyTorch's format from before 1.6, which is no zip archive and has no checksums.
_OLD_FORMAT_START = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)


def read_tensors_and_values(path: Path) -> Any:
    """Return the contents of a whole PyTorch file, with its tensors on the CPU and a ``Pickled`` for any object.

    Raises a ``UserError`` if the file is missing or damaged, or names code that is not known to be left out safely.
    """
    _require_file(path)
    try:
        with standing_in_for(_object_names(path)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, struct.error, RuntimeError, ValueError, EOFError, LookupError) as error:
        raise UserError(f"Refusing {path}: it is damaged, or holds more than tensors and plain values.") from error


def _require_file(path: Path) -> None:
    if path.is_file():
        return
    if path.exists():
        raise UserError(f"{path} is not a file.")
    # A URL that was taken for a path has its scheme as a folder.
    if any(part.endswith(":") for part in path.parts[1:]):
        raise UserError(f"Weights are not read from a URL. Download {path.name} yourself, and name that file.")
    raise UserError(f"{path} does not exist.")


def _object_names(path: Path) -> Sequence[str]:
    """The classes and functions that a file may name beside its tensors."""
    with path.open("rb") as file:
        if file.read(len(_OLD_FORMAT_START)) == _OLD_FORMAT_START:
            return MMENGINE_NAMES
    _check_whole(path)
    names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    foreign = [name for name in names if name not in MMENGINE_NAMES and not _YOLOV5_NAMES.fullmatch(name)]
    if foreign:
        raise UserError(
            f"Refusing {path}: opening it would run {', '.join(foreign[:3])}. "
            "Only supermarket checkpoints and files from ultralytics/yolov5 or mmengine are read."
        )
    return names


def _check_whole(path: Path) -> None:
    """PyTorch writes a checksum for each part of its zip archive, but does not compare them when it reads."""
    try:
        with zipfile.ZipFile(path) as archive:
            # After `torch.serialization.set_crc32_options(False)`, every checksum is written as 0.
            has_checksums = any(part.CRC for part in archive.infolist())
            damaged_part = archive.testzip() if has_checksums else None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError, OSError) as error:
        raise UserError(f"{path} is not a checkpoint: it is truncated or damaged, or another kind of file.") from error
    if damaged_part is not None:
        raise UserError(
            f"{path} is damaged: its part {damaged_part!r} differs from its checksum. "
            "Copy it again from where it came, or take another checkpoint."
        )
