"""The validation split of a dataset that states none."""

import hashlib
from collections.abc import Sequence

from supermarket.formats.copies import families, original_stem, same_bytes, same_name
from supermarket.formats.records import Record

VAL_SHARE, SEED = 0.2, 0


def hold_out(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Training and validation photos. A photo's side follows from its name alone, so adding photos moves none.

    Copies stay together. Only where chance leaves a side without labels does a photo cross over.
    """
    groups = families(len(records), same_name(records), same_bytes(records))
    draws = [_draw(min((original_stem(records[index].image) for index in group), key=_shortest)) for group in groups]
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


def _shortest(stem: str) -> tuple[int, str]:
    """A copy's name is usually the original's and more."""
    return len(stem), stem


def _draw(stem: str) -> float:
    digest = hashlib.sha256(f"{SEED}/{stem}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64
