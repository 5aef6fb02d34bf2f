"""Keeping the photos that a model was trained on out of its scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from supermarket.errors import UserError
from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Split
from supermarket.runtime.predictors.training_data import TrainingData


class AllTrainedOnError(UserError):
    """A split has no photo left that could be scored."""


def with_photos_listed(trained_on: TrainingData) -> TrainingData:
    """``trained_on`` with its photos listed. If it lists none, its data's training split is read, if it can be."""
    if trained_on.path and not trained_on.photo_digests:
        with suppress(UserError):
            return trained_on.with_photos(record.image for record in Dataset(trained_on.path).split("train").records)
    return trained_on


def without_training_photos(photos: Split, trainings: Sequence[TrainingData]) -> Split:
    """The photos of a split that none of the ``trainings`` used. The split's notes count the others.

    Raises ``AllTrainedOnError`` if none is left.
    """
    paths = [record.image for record in photos.records]
    trained = {photo for training in trainings for photo in training.photos_among(paths)}
    if not trained:
        return photos
    records = [record for record in photos.records if record.image not in trained]
    if not records:
        raise AllTrainedOnError(
            f"{photos.source}: all {len(paths)} photos were trained on, so a score on them would say nothing. "
            "It takes labelled photos that no scored model has learnt from."
        )
    notes = photos.notes.copy()
    notes["photos left out, as they were trained on"] = len(paths) - len(records)
    return replace(photos, records=records, notes=notes)
