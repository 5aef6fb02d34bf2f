"""The validation split of a dataset that states none."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from supermarket.formats.images.thumbnails import Version, stored_thumbnails, version_of
from supermarket.formats.records import Record
from supermarket.formats.splits.copies import families, original_stem, same_bytes, same_name, same_picture

VAL_SHARE = 0.2
SEED = 0
# Frames of a fixed camera are as alike as copies, except by this stricter measure if anything on the shelf has moved.
_STRICT_CORRELATION = 0.999
# So many look-alikes are taken for copies of one photo, however small the set.
_MAX_COPIES = 10


class _Groups(NamedTuple):
    """The indices of photos, in groups of copies that must stay on one side."""

    indices: list[list[int]]
    has_fixed_view: bool


# A training run opens its dataset several times.
_LAST_GROUPS: dict[tuple[Version, ...], _Groups] = {}


def hold_out(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Part ``records`` into training photos and about a fifth of validation photos, and return the two lists.

    A photo's side follows from a hash of its name, so adding other photos moves none. Copies stay together, on the side
    of the one with the shortest name. A group crosses over only where chance would leave a side without labels, or put
    most photos in validation.
    """
    groups = _groups_of(records).indices
    draws = []
    labelled_draws = set()
    for group in groups:
        if 2 * len(group) > len(records):
            draw = 1.0  # Always trained on.
        else:
            stems = [original_stem(records[index].image) for index in group]
            draw = _draw(min(stems, key=_shortest))
        draws.append(draw)
        if any(records[index].is_labelled for index in group):
            labelled_draws.add(draw)

    max_val_draw = _max_val_draw(sorted(labelled_draws))
    held_out = set()
    for group, draw in zip(groups, draws, strict=True):
        if draw <= max_val_draw:
            held_out.update(group)
    train = [record for index, record in enumerate(records) if index not in held_out]
    val = [record for index, record in enumerate(records) if index in held_out]
    return train, val


def _max_val_draw(labelled_draws: Sequence[float]) -> float:
    """``VAL_SHARE``, moved as little as leaves one of the sorted, distinct ``labelled_draws`` on each side."""
    if not labelled_draws:
        return VAL_SHARE
    if len(labelled_draws) == 1:
        return -1  # The only labels are needed for training, so nothing is held out.
    return min(max(VAL_SHARE, labelled_draws[0]), labelled_draws[-2])


def has_fixed_view(records: Sequence[Record]) -> bool:
    """Whether so many photos look alike, as from a fixed camera, that ``hold_out`` may put some on each side."""
    return _groups_of(records).has_fixed_view


def _groups_of(records: Sequence[Record]) -> _Groups:
    versions = tuple(map(version_of, records))
    if versions not in _LAST_GROUPS:
        groups = _find_groups(records, versions)
        if len(_LAST_GROUPS) > 3:
            _LAST_GROUPS.clear()
        _LAST_GROUPS[versions] = groups
    return _LAST_GROUPS[versions]


def _find_groups(records: Sequence[Record], versions: Sequence[Version]) -> _Groups:
    """Group the copies among ``records``.

    Look-alikes that outnumber a whole validation split are a fixed camera's view. Among those, only the closest copies
    stay together.
    """
    count = len(records)
    thumbnails = stored_thumbnails(records, versions)
    certain_pairs = [*same_name(records), *same_bytes(records)]
    max_copies = min(count - 1, max(_MAX_COPIES, VAL_SHARE * count))
    alike_pairs = []
    is_fixed_view = False
    for group in families(count, same_picture(thumbnails)):
        if len(group) > max_copies:
            close_pairs = same_picture([thumbnails[index] for index in group], _STRICT_CORRELATION)
            alike_pairs += [(group[first], group[second]) for first, second in close_pairs]
            is_fixed_view = count > 1
        else:
            alike_pairs += [(group[0], other) for other in group[1:]]
    groups = families(count, certain_pairs, alike_pairs)
    # The largest group is trained on, and the rest must be enough to validate on.
    if alike_pairs and count - max(map(len, groups)) < VAL_SHARE * count:
        groups = families(count, certain_pairs)
    return _Groups(groups, is_fixed_view)


def _shortest(stem: str) -> tuple[int, str]:
    """Sorts short stems first, since a copy's name is usually the original's and more."""
    return len(stem), stem


def _draw(stem: str) -> float:
    """A number from 0 to 1 that looks random, and follows from ``stem`` alone."""
    digest = hashlib.sha256(f"{SEED}/{stem}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64
