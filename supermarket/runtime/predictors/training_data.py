"""What a model was trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from supermarket.support.files import sha256_of
from supermarket.support.parallel import map_in_threads

# Hexadecimal digits. Two sets of 100,000 photos share a digest by chance once in 28,000 times.
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class TrainingData:
    """What a model was trained on, so that a test reads data as the training did and can leave its photos out.

    Attributes:
        path: The dataset, if the model names one.
        leave_out: The dataset's classes that training left out.
        photos_per_class: The number of training photos that show each class.
        unlabelled: What a segmentor's training took unlabelled pixels for.
        photo_digests: The start of each training photo's SHA-256, joined. Empty if the model does not list them.
    """

    path: str | None = None
    leave_out: Sequence[str] = ()
    photos_per_class: Sequence[int] = ()
    unlabelled: str = "auto"
    photo_digests: str = field(default="", repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values, except ``photo_digests``.

        Files hold the digests under a key of their own, which a release that does not know it passes over.
        """
        return {
            "path": self.path,
            "leave_out": list(self.leave_out),
            "photos_per_class": list(self.photos_per_class),
            "unlabelled": self.unlabelled,
        }

    def with_photos(self, photos: Iterable[Path]) -> "TrainingData":
        """A copy that also lists these photos as trained on."""
        digests = self._digests() | set(map_in_threads(_digest_of, photos))
        return replace(self, photo_digests="".join(sorted(digests)))

    def photos_among(self, photos: Sequence[Path]) -> set[Path]:
        """Those of ``photos`` that the model was trained on, under whatever name and in whatever folder."""
        digests = self._digests()
        if not digests:
            return set()
        found = zip(photos, map_in_threads(_digest_of, photos), strict=True)
        return {photo for photo, digest in found if digest in digests}

    def _digests(self) -> set[str]:
        starts = range(0, len(self.photo_digests), _DIGEST_LENGTH)
        return {self.photo_digests[start : start + _DIGEST_LENGTH] for start in starts}


def _digest_of(photo: Path) -> str:
    return sha256_of(photo)[:_DIGEST_LENGTH]
