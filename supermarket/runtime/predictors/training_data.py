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
    """Lets a test read data as the training did, and tell the photos that the model learnt from.

    ``photo_digests`` joins the start of each training photo's SHA-256. It is empty where the model does not say.
    """

    path: str | None = None
    leave_out: Sequence[str] = ()
    photos_per_class: Sequence[int] = ()
    unlabelled: str = "auto"
    photo_digests: str = field(default="", repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Without ``photo_digests``. Files hold those beside this, where a release that knows none passes them over."""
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
