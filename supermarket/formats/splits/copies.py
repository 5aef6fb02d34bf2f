"""Finding photos that are copies of one another, which must not lie on both sides of a split."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dctn
from scipy.spatial import KDTree

from supermarket.formats.records import Record

Pairs = Iterable[tuple[int, int]]
"""Indices of photos that are copies of each other. There are enough to connect each group, not all that hold."""
# What Roboflow, augmentation scripts and file managers append to a stem. "photo (2)" is not among them, since
# Windows numbers different photos so when it renames many at once.
_COPY_SUFFIX = re.compile(
    r"((_(jpe?g|png|bmp|webp))*\.rf\.[0-9a-z]+|[ _-]+(aug(mented)?|[hv]?flip(ped)?|rot(ated?)?|copy)[ _-]?\(?\d*\)?)+$",
    re.IGNORECASE,
)
_MIN_CORRELATION = 0.99
_NEIGHBOURS = 6


def original_stem(image: Path) -> str:
    """A photo's stem without the suffixes that mark a copy: ``shelf`` for ``shelf_aug2.jpg``."""
    return _COPY_SUFFIX.sub("", image.stem)


def same_name(records: Sequence[Record]) -> Pairs:
    """The pairs of indices of photos whose names mark them as copies of one original.

    Plain namesakes in different folders, such as two IMG_0001, are not taken for copies.
    """
    stems = [original_stem(record.image) for record in records]
    copied = {stem for stem, record in zip(stems, records, strict=True) if stem != record.image.stem}
    return _pairs_with_equal_keys((stem, index) for index, stem in enumerate(stems) if stem in copied)


def same_bytes(records: Sequence[Record]) -> Pairs:
    """The pairs of indices of photos whose files are identical.

    In a large set most sizes recur by chance, so a file is read whole only if its end matches another's too.
    """
    suspects: Iterable[int] = range(len(records))
    for key in (os.path.getsize, partial(_digest, last_bytes=4096), _digest):
        pairs = _pairs_with_equal_keys((key(records[index].image), index) for index in suspects)
        suspects = sorted({index for pair in pairs for index in pair})
    return pairs


def _digest(path: Path, last_bytes: int | None = None) -> bytes:
    with path.open("rb") as file:
        if last_bytes:
            file.seek(max(0, os.path.getsize(path) - last_bytes))
        return hashlib.sha256(file.read()).digest()


def same_picture(
    thumbnails: Sequence[np.ndarray], min_correlation: float = _MIN_CORRELATION
) -> Iterator[tuple[int, int]]:
    """Yield the pairs of indices of square grey thumbnails that correlate by at least ``min_correlation``.

    This finds copies that were saved again, resized, brightened, mirrored or turned by right angles.
    """
    if len(thumbnails) < 2:
        return
    # Mirroring changes only the signs of cosine coefficients and turning transposes them, so copies lie close here.
    spectra = np.abs([dctn(_standardised(picture), norm="ortho")[:4, :4] for picture in thumbnails])
    rows, columns = np.triu_indices(4)
    keys = spectra[:, rows, columns] + spectra[:, columns, rows]
    distances, neighbours = KDTree(keys).query(keys, _NEIGHBOURS, distance_upper_bound=0.1, workers=-1)
    joined = DisjointSet(range(len(thumbnails)))
    for index, column in np.argwhere(np.isfinite(distances)).tolist():
        other = int(neighbours[index, column])
        if not joined.connected(index, other) and _correlation(thumbnails[index], thumbnails[other]) >= min_correlation:
            joined.merge(index, other)
            yield index, other


def families(count: int, *relations: Pairs) -> list[list[int]]:
    """The indices below ``count`` in sorted groups, so that the two of every pair in ``relations`` share a group."""
    groups = DisjointSet(range(count))
    for pairs in relations:
        for first, second in pairs:
            groups.merge(first, second)
    return sorted(map(sorted, groups.subsets()))


def _pairs_with_equal_keys(keyed: Iterable[tuple[Hashable, int]]) -> list[tuple[int, int]]:
    groups = defaultdict(list)
    for key, index in keyed:
        groups[key].append(index)
    return [(group[0], other) for group in groups.values() for other in group[1:]]


def _standardised(picture: np.ndarray) -> np.ndarray:
    centred = picture.astype(np.float32) - np.float32(picture.mean())
    return centred / (np.linalg.norm(centred) + 1e-6)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The highest correlation of ``first`` with ``second`` in any of its eight turns and mirrorings."""
    first = _standardised(first)
    second = _standardised(second)
    views = []
    for view in (second, second.T):
        views += [view, view[:, ::-1], view[::-1], view[::-1, ::-1]]
    return max(float(np.vdot(first, view)) for view in views)
