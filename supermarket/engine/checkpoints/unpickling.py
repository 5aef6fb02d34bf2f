"""Reading a PyTorch file without running anything in it."""

import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from supermarket.errors import UserError

# What YOLOv5 pickles beside its tensors. None of it is imported or called: each name is answered with a `Pickled`.
_YOLOV5_NAMES = re.compile(
    r"models\.(common|yolo|experimental)\.\w+"
    r"|torch\.nn\.modules\.\w+\.[A-Z]\w+"
    r"|numpy\.(ndarray|dtype|_?core\.multiarray\.(_reconstruct|scalar))"
    r"|pathlib\.(_local\.)?(Posix|Windows)Path"
)


class Pickled:
    """The attributes of a pickled object, with none of its behaviour."""

    attributes: dict[str, Any]

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.attributes = state if isinstance(state, dict) else {}


def read_tensors_and_values(path: Path) -> Any:
    """The contents of a whole PyTorch file, with its tensors on the CPU."""
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    _check_whole(path)
    try:
        names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        foreign = [name for name in names if not _YOLOV5_NAMES.fullmatch(name)]
        if foreign:
            raise UserError(
                f"Refusing {path}: opening it would run {', '.join(foreign[:3])}. "
                "Only supermarket checkpoints and files from ultralytics/yolov5 are read."
            )
        stand_ins = [(type(name.rpartition(".")[2], (Pickled,), {}), name) for name in names]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, LookupError) as error:
        raise UserError(f"Refusing {path}: it is damaged, or holds more than tensors and plain values.") from error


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
        raise UserError(
            f"{path} is not a checkpoint: it is truncated or damaged, another kind of file or from before PyTorch 1.6."
        ) from error
    if damaged_part is not None:
        raise UserError(
            f"{path} is damaged: its part {damaged_part!r} differs from its checksum. "
            "Copy it again from where it came, or take another checkpoint."
        )
