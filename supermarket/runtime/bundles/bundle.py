"""The bundle format: a back end's files and ``bundle.json``, side by side."""

import contextlib
import hashlib
import json
import math
import shutil
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.formats.limits import read_limited
from supermarket.runtime.decoders import DECODERS, BoxDecoder
from supermarket.runtime.predictors.base import check_img_size
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.runtime.processing.letterbox import PAD_VALUE
from supermarket.runtime.processing.selection import BoxFilter
from supermarket.support.files import remove, replacing, sha256_of, write_json
from supermarket.version import __version__

FORMAT = "supermarket-bundle"
FORMAT_VERSION = 1
MANIFEST = "bundle.json"
# The names of a graph's input, of a segmentor's output, and of the output of NMS inside a graph.
INPUT = "images"
LOGITS = "logits"
DETECTIONS = "detections"


def is_bundle(path: Path) -> bool:
    """Return whether a model's path means a bundle, and not a checkpoint: it is a folder, or a ``bundle.json``."""
    return path.is_dir() or path.name == MANIFEST


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """An exported model, as its ``bundle.json`` describes it. ``docs/deployment.md`` explains each key.

    ``files`` maps a role, such as ``model``, to its ``name`` and ``sha256``. Without ``input_wh``, the graph takes any
    size that ``stride`` divides. Only a detector has a ``decoder`` and a ``box_filter``.
    """

    folder: Path
    task: str
    backend: str
    class_names: tuple[str, ...]
    img_size: int
    stride: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    input_wh: tuple[int, int] | None
    batch_size: int
    outputs: tuple[str, ...]
    weights_precision: str
    trained_on: TrainingData
    source: dict[str, Any]
    box_filter: BoxFilter | None = None
    decoder: BoxDecoder | None = None
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    parity: dict[str, Any] = field(default_factory=dict)
    int8_layers: tuple[str, ...] = ()
    float_layers: tuple[str, ...] = ()

    def path(self, role: str) -> Path:
        """Return the file that has this role, such as ``model``, ``weights`` or ``reference``."""
        return self.folder / self.files[role]["name"]

    def padded(self, side: int) -> int:
        """Return a side in pixels, rounded up to a multiple of ``stride``."""
        return math.ceil(side / self.stride) * self.stride

    @property
    def size_bytes(self) -> int:
        """The size of ``bundle.json`` and the files that it lists, together."""
        paths = [self.folder / MANIFEST] + [self.path(role) for role in self.files]
        return sum(path.stat().st_size for path in paths)

    def copied_to(self, folder: str | Path) -> "Bundle":
        """Copy the bundle into ``folder``, in place of any bundle there, and return the copy.

        Files are named by their contents, so writing ``bundle.json`` replaces an earlier bundle in one step.
        """
        folder = Path(folder).expanduser()
        earlier = files_listed_in(folder)
        names = {file["name"] for file in self.files.values()}
        try:
            for name in names:
                with replacing(folder / name) as scratch:
                    shutil.copyfile(self.folder / name, scratch)
            write_json(folder / MANIFEST, self.to_dict())
        finally:
            # Remove the earlier bundle's files or, after a failure, the new ones.
            for name in (earlier | names) - files_listed_in(folder):
                remove(folder / name)
        return replace(self, folder=folder)

    def _network_sha256(self) -> str:
        """Return a hash of the settings that are tied to the weights.

        Class names and the thresholds of NMS on the host are left out, as they are the user's to edit.
        """
        graph_thresholds = list(self._thresholds().values()) if DETECTIONS in self.outputs else None
        # The format gives a decoder without parameters two empty lists.
        parameters = list(self._decoder_parameters().values()) or [[], []]
        tied = [len(self.class_names), graph_thresholds, self.stride, self.mean, self.std, self.input_wh, self.outputs]
        return hashlib.sha256(json.dumps([*tied, *parameters, sorted(self.files)]).encode()).hexdigest()

    def _thresholds(self) -> dict[str, Any]:
        return {name: getattr(self.box_filter, name) for name in BoxFilter.SETTINGS}

    def _decoder_parameters(self) -> dict[str, Any]:
        return asdict(self.decoder) if self.decoder else {}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of ``bundle.json``."""
        stored = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "task": self.task,
            "backend": self.backend,
            "precision": self.weights_precision,
            "class_names": self.class_names,
            "preprocessing": {
                "img_size": self.img_size,
                "stride": self.stride,
                "mean": self.mean,
                "std": self.std,
                "channel_order": "RGB",
                "pad_value": PAD_VALUE,
            },
            "input": {"name": INPUT, "size_wh": self.input_wh, "batch_size": self.batch_size},
            "outputs": self.outputs,
            "files": self.files,
            "network_sha256": self._network_sha256(),
            "source": {**self.source, "data": self.trained_on.to_dict()},
            "parity": self.parity,
            "photo_digests": self.trained_on.photo_digests,
        }
        if self.int8_layers:
            stored.update(int8_layers=self.int8_layers, float_layers=self.float_layers)
        if self.decoder:
            stored.update(decoder=self.decoder.name, thresholds=self._thresholds())
        for name, value in self._decoder_parameters().items():
            if name in stored:
                raise UserError(f"A box decoder cannot have a parameter {name!r}: {MANIFEST} has a key of that name.")
            stored[name] = value
        return stored

    @classmethod
    def read(cls, location: str | Path) -> "Bundle":
        """Open a bundle's folder or its ``bundle.json``, and check every file against its hash.

        Raises a ``UserError`` if the bundle is missing, damaged or of a newer format, or names an unknown decoder.
        """
        location = Path(location).expanduser()
        folder = location.parent if location.name == MANIFEST or location.is_file() else location
        manifest = folder / MANIFEST
        if not manifest.is_file():
            message = f"{folder} is not a bundle: it has no {MANIFEST}."
            if (folder / "best.pth").exists():
                message += f" For the checkpoint, give {folder / 'best.pth'}."
            raise UserError(message)
        try:
            stored = json.loads(read_limited(manifest))
            bundle = cls._from_dict(stored, folder)
            if stored["network_sha256"] != bundle._network_sha256():
                raise ValueError("what it says of the network has changed since the export")
            bundle._check_files()
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise UserError(f"{manifest} is damaged or incomplete ({type(error).__name__}: {error}).") from error
        return bundle

    def _check_files(self) -> None:
        """Raise a ``UserError`` unless each listed file lies in the bundle's own folder and has its hash."""
        for role, file in self.files.items():
            path = self.path(role)
            is_plain_name = Path(file["name"]).name == file["name"]
            if not is_plain_name or not path.is_file():
                raise UserError(f"The bundle {self.folder} lacks {file['name']}. Copy the whole folder again.")
            if sha256_of(path) != file["sha256"]:
                raise UserError(f"{path} is damaged: it differs from its hash. Copy or deploy it again.")

    @classmethod
    def _from_dict(cls, stored: dict[str, Any], folder: Path) -> "Bundle":
        if stored["format"] != FORMAT:
            raise UserError(f"{folder / MANIFEST} is not from supermarket.")
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"The bundle {folder} has format version {stored['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade supermarket."
            )
        preprocessing = stored["preprocessing"]
        size_wh = stored["input"]["size_wh"]
        source = dict(stored["source"])
        has_boxes = "thresholds" in stored
        return cls(
            folder=folder,
            task=str(stored["task"]),
            backend=stored["backend"],
            class_names=tuple(map(str, stored["class_names"])),
            img_size=check_img_size(preprocessing["img_size"]),
            stride=preprocessing["stride"],
            mean=tuple(preprocessing["mean"]),
            std=tuple(preprocessing["std"]),
            input_wh=(size_wh[0], size_wh[1]) if size_wh else None,
            batch_size=stored["input"]["batch_size"],
            outputs=tuple(stored["outputs"]),
            weights_precision=stored["precision"],
            trained_on=TrainingData(**source.pop("data"), photo_digests=str(stored.get("photo_digests", ""))),
            source=source,
            files=stored["files"],
            parity=stored["parity"],
            int8_layers=tuple(stored.get("int8_layers", ())),
            float_layers=tuple(stored.get("float_layers", ())),
            box_filter=BoxFilter(**stored["thresholds"]) if has_boxes else None,
            decoder=_decoder_in(stored) if has_boxes else None,
        )


def _decoder_in(stored: dict[str, Any]) -> BoxDecoder:
    """Return the decoder that a detector's ``bundle.json`` names, or else YOLOv5's, with its parameters."""
    kind = DECODERS.get(stored.get("decoder", "yolov5"))
    return kind(**{parameter.name: stored[parameter.name] for parameter in fields(kind)})


def files_listed_in(folder: Path) -> set[str]:
    """Return the names of the files that a folder's ``bundle.json`` lists: none if it has none that can be read."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads((folder / MANIFEST).read_bytes())
        return {Path(file["name"]).name for file in stored["files"].values()}
    return set()
