"""Datasets that name the same photos for training and for validation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from supermarket.formats.findings import Findings
from supermarket.formats.records import Split

# A validation split that has less than this share of all photos to itself is replaced by a held-out one.
_MIN_VAL_SHARE = 0.1


@dataclass(frozen=True)
class Overlap:
    """How to part a train and a val split that share photos. The default is for two that share none.

    Either ``photos`` are taken out of the split named ``remove_from``, or, with ``needs_holdout``, a new val split is
    held out of both. ``val_only`` then has the photos that only the stated val split names.
    """

    remove_from: str = ""
    photos: set[str] = field(default_factory=set)
    needs_holdout: bool = False
    val_only: set[str] = field(default_factory=set)

    def removed_from(self, split: Split, findings: Findings) -> Split:
        """``split`` without the photos that the other one keeps, each of which is noted."""
        if split.name != self.remove_from:
            return split
        other = "val" if split.name == "train" else "train"
        for photo in sorted(self.photos):
            findings.note(f"photos left out of {split.name}, as {other} names them too", partial(str, photo))
        return replace(split, records=[record for record in split.records if str(record.image) not in self.photos])


def overlap_of(train: Sequence[str], val: Sequence[str]) -> Overlap:
    """Decide how to part two splits, given the paths of their photos.

    Shared photos stay in val, unless they are most of train. A link to a folder names the same photos as that folder.
    """
    if not val:
        return Overlap()
    real_folder = cache(os.path.realpath)

    def identity(photo: str) -> tuple[str, str]:
        folder, _, name = photo.rpartition(os.sep)
        return real_folder(folder), name

    in_val = {identity(photo): photo for photo in val}
    # From each shared photo's path in train to its path in val.
    shared = {photo: in_val[key] for photo in train if (key := identity(photo)) in in_val}
    if not shared:
        return Overlap()
    if 2 * len(shared) <= len(train):
        return Overlap(remove_from="train", photos=set(shared))
    val_only = set(val) - set(shared.values())
    if len(val_only) >= _MIN_VAL_SHARE * (len(train) + len(val_only)):
        return Overlap(remove_from="val", photos=set(shared.values()))
    return Overlap(needs_holdout=True, val_only=val_only)
