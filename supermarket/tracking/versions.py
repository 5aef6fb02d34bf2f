"""Checkpoints and bundles as numbered versions of a named model, of which one is current."""

import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from supermarket.errors import UserError, did_you_mean
from supermarket.evaluation.comparing import model_scores
from supermarket.evaluation.evaluators import ModelScores
from supermarket.formats.dataset import Dataset
from supermarket.formats.fingerprint import fingerprint_of
from supermarket.loading import load
from supermarket.output import claim
from supermarket.runtime.bundles.bundle import Bundle, is_bundle
from supermarket.runtime.bundles.folder import bundle_folder
from supermarket.runtime.predictors.base import Predictor
from supermarket.runtime.predictors.training_data import TrainingData
from supermarket.tracking.store import Store

logger = logging.getLogger(__name__)
# MLflow's alias of the current version.
CURRENT = "current"
_CHECKPOINT = "model.pth"
# The model's tag that lists the versions that were current before, oldest first.
_EARLIER = "earlier_versions"


class Versions:
    """The versions of the model ``name`` in the store's registry. They are numbered from 1."""

    def __init__(self, store: Store, name: str) -> None:
        if not re.fullmatch(r"\w[\w .-]*", name):
            raise UserError(f"A model's name takes letters, digits, spaces, dots and hyphens, unlike {name!r}.")
        self.store = store
        self.client = store.client
        self.name = name

    def add(self, model: Path) -> int:
        """Copy a checkpoint or a bundle into the store, and return its number."""
        origin = load(model).origin
        if not self._registered():
            self.client.create_registered_model(self.name)
        run = self.client.create_run(self.store.experiment, run_name=f"{self.name} version", tags=origin).info
        with tempfile.TemporaryDirectory() as scratch:
            _copy(model, Path(scratch) if is_bundle(model) else Path(scratch, _CHECKPOINT))
            self.client.log_artifacts(run.run_id, scratch, "model")
        self.client.set_terminated(run.run_id)
        kind = f"{Bundle.read(model).backend} bundle" if is_bundle(model) else "checkpoint"
        tags = {**origin, "kind": kind}
        version = self.client.create_model_version(self.name, f"{run.artifact_uri}/model", run.run_id, tags)
        logger.info("%s is version %s of %s.", model, version.version, self.name)
        return int(version.version)

    def all(self) -> dict[int, Any]:
        """Each version's ``ModelVersion`` of MLflow, by rising number. Raises ``UserError`` for an unknown model."""
        if not self._registered():
            names = [model.name for model in self.client.search_registered_models()]
            raise UserError(f"There is no model named {self.name!r}.{did_you_mean(self.name, names)}")
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return {int(version.version): version for version in sorted(found, key=lambda version: int(version.version))}

    def current(self) -> int | None:
        """The current version's number, or ``None`` if none has been promoted."""
        number = self.client.get_registered_model(self.name).aliases.get(CURRENT)
        return None if number is None else int(number)

    def fetch(self, number: int | None, to: Path) -> None:
        """Put a version, by default the current one, at ``to``: a bundle's folder or a checkpoint's file."""
        with self._downloaded(number) as model:
            _put(model, to)
        logger.info("Version %d of %s is at %s.", number or self.current(), self.name, to)

    def promote(
        self, number: int, data: str | None, split: str = "val", retired: Collection[str] = (), to: Path | None = None
    ) -> None:
        """Make a version current and put it at ``to``.

        It is scored on a ``split`` of ``data``, by default the dataset that it was trained on. Raises ``UserError`` if
        it scores lower than the current one, or lacks a class that is not ``retired``.
        """
        with self._downloaded(number) as model:
            candidate = load(model)
            current = self.current()
            data = data or candidate.trained_on.path
            if data is None:
                raise UserError(f"Version {number} does not say what it was trained on. Name a dataset with --data.")
            dataset = Dataset(data)
            if current in (None, number):
                self._score(number, candidate, dataset, split)
            else:
                self._require_no_worse(number, candidate, dataset, split, retired)
        if current != number:
            earlier = self._earlier()
            if current is not None:
                earlier.append(current)
            self._make_current(number, earlier, to)
        elif to:
            self.fetch(number, to)

    def _require_no_worse(
        self, number: int, candidate: Predictor[Any], dataset: Dataset, split: str, retired: Collection[str]
    ) -> None:
        """Score a version and the current one, both on the photos that neither was trained on."""
        current = self.current()
        assert current is not None
        refusal = f"Refusing version {number} of {self.name}, and version {current} stays"
        with self._downloaded(current) as model:
            incumbent = load(model)
            if incumbent.task != candidate.task:
                raise UserError(f"{refusal}: it is for {candidate.task}, and that one for {incumbent.task}.")
            if lost := [name for name in incumbent.class_names if name not in (*candidate.class_names, *retired)]:
                raise UserError(f"{refusal}: it lacks {', '.join(lost)}. Name delisted products with --retired.")
            scores = self._score(number, candidate, dataset, split, rivals=[incumbent.trained_on])
            to_beat = self._score(current, incumbent, dataset, split, rivals=[candidate.trained_on])
        if untested := [name for name in incumbent.class_names if name not in (*scores.by_class, *retired)]:
            logger.warning("That data does not test %s.", ", ".join(untested))
        if scores.score < to_beat.score:
            raise UserError(f"{refusal}: its {scores.metric} is {scores.score:.4f} against {to_beat.score:.4f}.")

    def roll_back(self, to: Path | None = None) -> None:
        """Make the version current that was so before, and put it at ``to``."""
        self.all()  # Raises for an unknown model.
        earlier = self._earlier()
        if not earlier:
            raise UserError(f"No earlier version of {self.name} was ever current, so there is none to go back to.")
        self._make_current(earlier[-1], earlier[:-1], to)

    def _registered(self) -> bool:
        return bool(self.client.search_registered_models(f"name = '{self.name}'"))

    def _earlier(self) -> list[int]:
        tags = self.client.get_registered_model(self.name).tags
        return [int(number) for number in tags.get(_EARLIER, "").split()]

    def _make_current(self, number: int, earlier: list[int], to: Path | None) -> None:
        if to:  # First, so that nothing changes if that place is refused.
            self.fetch(number, to)
        self.client.set_registered_model_alias(self.name, CURRENT, str(number))
        self.client.set_registered_model_tag(self.name, _EARLIER, " ".join(map(str, earlier)))
        logger.info("Version %d of %s is current.", number, self.name)

    def _score(
        self, number: int, model: Predictor[Any], dataset: Dataset, split: str, rivals: Sequence[TrainingData] = ()
    ) -> ModelScores:
        """Score a version on the photos that neither it nor its ``rivals`` were trained on, and tag it with that."""
        scores = model_scores(model, dataset, split, rivals)
        photos = f"{scores.photos} {split} photos of data {fingerprint_of(dataset)}"
        text = f"{scores.metric} {scores.score:.4f} on {photos}"
        self.client.set_model_version_tag(self.name, str(number), "score", text)
        logger.info("Version %d: %s.", number, text)
        return scores

    @contextmanager
    def _downloaded(self, number: int | None) -> Iterator[Path]:
        """A temporary copy of a version, by default the current one: a checkpoint's file or a bundle's folder."""
        versions = self.all()
        number = self.current() if number is None else number
        if number not in versions:
            wanted = "current version" if number is None else f"version {number}"
            raise UserError(f"{self.name} has no {wanted}. Its versions are {', '.join(map(str, versions))}.")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(self.client.download_artifacts(versions[number].run_id, "model", scratch))
            yield folder / _CHECKPOINT if (folder / _CHECKPOINT).exists() else folder


def _copy(model: Path, to: Path) -> None:
    if is_bundle(model):
        Bundle.read(model).copied_to(to)
    else:
        shutil.copyfile(model, to)


def _put(model: Path, to: Path) -> None:
    """Copy a model to a place that the user has named."""
    if is_bundle(model):
        with bundle_folder(to, "versions", "--to"):
            _copy(model, to)
        return
    to = to / _CHECKPOINT if to.is_dir() else to
    with claim(to.parent, "versions", [to.name], option="--to", shared=True) as output, output.staged() as scratch:
        _copy(model, scratch / to.name)
