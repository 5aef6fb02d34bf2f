"""The validation split of a dataset that states none."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from supermarket.formats.images.thumbnails import Version, stored_thumbnails, version_of
from supermarket.formats.records import Record
from supermarket.formats.splits.copies import families, original_stem, same_bytes, same_name, same_picture

VAL_SHARE, SEED = 0.2, 0
# Frames of a fixed camera are as alike as copies, except by this stricter measure if anything on the shelf has moved.
_STRICT_CORRELATION = 0.999
# So many look-alikes are taken for copies of one photo, however small the set.
_MAX_COPIES = 10


class _Groups(NamedTuple):
    indices: list[list[int]]
    has_scene: bool


# A training run opens its dataset several times.
_LAST_GROUPS: dict[tuple[Version, ...], _Groups] = {}


def hold_out(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Training and validation photos. A photo's side follows from its name, so adding other photos moves none.

    Copies stay together, on the side of the one with the shortest name. A group crosses over only where chance would
    leave a side without labels, or most photos in validation with it.
    """
    groups = _groups_of(records).indices
    draws = [_draw(min((original_stem(records[index].image) for index in group), key=_shortest)) for group in groups]
    draws = [1 if 2 * len(group) > len(records) else draw for draw, group in zip(draws, groups, strict=True)]
    labelled = sorted(
        draw for draw, group in zip(draws, groups, strict=True) if any(records[index].is_labelled for index in group)
    )
    limit = VAL_SHARE
    if len(set(labelled)) > 1:
        limit = min(max(limit, labelled[0]), max(draw for draw in labelled if draw < labelled[-1]))
    elif labelled:
        limit = -1
    held = {index for draw, group in zip(draws, groups, strict=True) if draw <= limit for index in group}
    return (
        [record for index, record in enumerate(records) if index not in held],
        [record for index, record in enumerate(records) if index in held],
    )


def has_scene(records: Sequence[Record]) -> bool:
    """Whether so many photos look alike that ``hold_out`` may put some of them on each side."""
    return _groups_of(records).has_scene


def _groups_of(records: Sequence[Record]) -> _Groups:
    versions = tuple(map(version_of, records))
    if versions not in _LAST_GROUPS:
        groups = _find_groups(records, versions)
        if len(_LAST_GROUPS) > 3:
            _LAST_GROUPS.clear()
        _LAST_GROUPS[versions] = groups
    return _LAST_GROUPS[versions]


def _find_groups(records: Sequence[Record], versions: Sequence[Version]) -> _Groups:
    """Look-alikes that outnumber a whole validation split are a scene, in which only closer copies stay together."""
    count, thumbnails = len(records), stored_thumbnails(records, versions)
    certain = [*same_name(records), *same_bytes(records)]
    alike, has_scene = [], False
    for group in families(count, same_picture(thumbnails)):
        pairs = [(group[0], other) for other in group[1:]]
        if len(group) > min(count - 1, max(_MAX_COPIES, VAL_SHARE * count)):
            close = same_picture([thumbnails[index] for index in group], _STRICT_CORRELATION)
            pairs, has_scene = [(group[first], group[second]) for first, second in close], count > 1
        alike += pairs
    groups = families(count, certain, alike)
    # The largest group is trained on, and the rest must be enough to validate on.
    if alike and count - max(map(len, groups)) < VAL_SHARE * count:
        groups = families(count, certain)
    return _Groups(groups, has_scene)


def _shortest(stem: str) -> tuple[int, str]:
    """A copy's name is usually the original's and more."""
    return len(stem), stem


def _draw(stem: str) -> float:
    digest = hashlib.sha256(f"{SEED}/{stem}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64
