"""A new split in which rare products reach every side and copies of a photo stay together."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from supermarket.errors import UserError
from supermarket.formats.dataset import ALL, Dataset
from supermarket.formats.images.masks import read_mask
from supermarket.formats.images.thumbnails import thumbnail
from supermarket.formats.records import Record
from supermarket.formats.splits import copies
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

logger = logging.getLogger(__name__)
_MAX_WEIGHED = 20


def split_dataset(
    dataset: Dataset, val: float, test: float, seed: int, by_picture: bool = True
) -> dict[str, list[Record]]:
    if not (val > 0 and test >= 0 and val + test < 1) or seed < 0:
        raise UserError(
            "--val and --test are fractions, such as 0.2, that leave some for training; --seed is 0 or more."
        )
    records = dataset.split(ALL).records
    relations = [copies.same_name(records), copies.same_bytes(records)]
    if by_picture:
        thumbnails = track(map_in_threads(thumbnail, records), "Comparing photos", len(records))
        relations.append(copies.same_picture(list(thumbnails)))
    groups = copies.families(len(records), *relations)
    shares = {name: share for name, share in (("train", 1 - val - test), ("val", val), ("test", test)) if share}
    if len(groups) < len(shares):
        raise UserError(
            f"Copies aside, {dataset.path} has {len(groups)} photos, too few for {len(shares)} splits. "
            "If they are different frames of a fixed camera, pass --allow-similar."
        )
    contents = [set().union(*(_classes_in(records[index], dataset) for index in group)) for group in groups]
    sides = stratify(contents, [len(group) for group in groups], shares, seed)
    logger.info("%d photos in %d groups of copies stay together.", *_copy_counts(groups))
    for side in shares:
        present = set().union(*(classes for classes, chosen in zip(contents, sides, strict=True) if chosen == side))
        missing = sorted(set().union(*contents) - present)
        if missing:
            logger.warning("Too few different photos to reach %s: %s.", side, ", ".join(missing))
    side_of = {index: side for group, side in zip(groups, sides, strict=True) for index in group}
    return {side: [record for index, record in enumerate(records) if side_of[index] == side] for side in shares}


def _copy_counts(groups: Sequence[Sequence[int]]) -> tuple[int, int]:
    sizes = [len(group) for group in groups if len(group) > 1]
    return sum(sizes), len(sizes)


def _classes_in(record: Record, dataset: Dataset) -> set[str]:
    if dataset.class_names or not record.mask:
        return {dataset.class_names[label] for label in record.labels.tolist()}
    legend = dataset.mask_legend
    pixels = np.bincount(read_mask(record, legend).ravel())
    return {name for name, count in zip(legend.names, pixels, strict=False) if count}


def stratify(contents: Sequence[set[str]], sizes: Sequence[int], shares: Mapping[str, float], seed: int) -> list[str]:
    """A side for each group of photos, given its classes and size. Earlier sides in ``shares`` are served first.

    Iterative stratification (Sechidis et al., 2011), after a first pass that gives every side one group of each class.
    """
    order = np.random.default_rng(seed).permutation(len(contents)).tolist()
    holders = defaultdict(list)
    for group in order:
        for name in contents[group]:
            holders[name].append(group)
    rarest_first = sorted(holders, key=lambda name: (len(holders[name]), name))
    # The class "" stands for photos of any kind.
    holders[""] = order
    totals = {name: sum(sizes[group] for group in groups) for name, groups in holders.items()}
    placed: dict[str, dict[str, int]] = {side: defaultdict(int) for side in shares}
    free = {name: len(groups) for name, groups in holders.items()}
    sides: dict[int, str] = {}

    def place(group: int, side: str) -> None:
        sides[group] = side
        for name in (*contents[group], ""):
            placed[side][name] += sizes[group]
            free[name] -= 1

    def harm(group: int, side: str) -> int:
        """How many classes would lose a group that another side still needs."""
        needs = {name: sum(not placed[other][name] for other in shares if other != side) for name in contents[group]}
        return sum(free[name] <= need for name, need in needs.items())

    for name in (*rarest_first, ""):
        for side in shares:
            candidates = (group for group in holders[name] if group not in sides)
            if not placed[side][name] and free[name]:
                place(min(islice(candidates, _MAX_WEIGHED), key=partial(harm, side=side)), side)
    for name in (*rarest_first, ""):
        for group in holders[name]:
            if group not in sides:
                wanting = {
                    side: [share * totals[key] - placed[side][key] for key in (name, "")]
                    for side, share in shares.items()
                }
                place(group, max(wanting, key=wanting.__getitem__))
    return [sides[group] for group in range(len(contents))]
