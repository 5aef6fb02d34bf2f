"""A new split in which rare products reach every side and copies of a photo stay together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
# How many groups are compared in choosing a side's first of a class.
_MAX_CANDIDATES = 20
# A class that every group has, which balances the sides' sizes.
_ANY_CLASS = ""


def split_dataset(
    dataset: Dataset, val: float, test: float, seed: int, by_picture: bool = True
) -> dict[str, list[Record]]:
    """Deal all the dataset's photos out to ``train``, ``val`` and, unless its fraction is 0, ``test``.

    Copies are known by their names and bytes and, with ``by_picture``, by how they look.
    """
    if not (val > 0 and test >= 0 and val + test < 1) or seed < 0:
        raise UserError(
            "--val and --test are fractions, such as 0.2, that leave some for training; --seed is 0 or more."
        )
    shares = {"train": 1 - val - test, "val": val}
    if test:
        shares["test"] = test
    records = dataset.split(ALL).records
    groups = _groups_of_copies(records, by_picture)
    if len(groups) < len(shares):
        raise UserError(
            f"Copies aside, {dataset.path} has {len(groups)} photos, too few for {len(shares)} splits. "
            "If they are different frames of a fixed camera, pass --allow-similar."
        )
    contents = [{name for index in group for name in _classes_in(records[index], dataset)} for group in groups]
    sizes = [len(group) for group in groups]
    sides = stratify(contents, sizes, shares, seed)

    sizes_of_copies = [size for size in sizes if size > 1]
    logger.info("%d photos in %d groups of copies stay together.", sum(sizes_of_copies), len(sizes_of_copies))
    for side in shares:
        present = set().union(*(classes for classes, chosen in zip(contents, sides, strict=True) if chosen == side))
        missing = sorted(set().union(*contents) - present)
        if missing:
            logger.warning("Too few different photos to reach %s: %s.", side, ", ".join(missing))
    side_of = {index: side for group, side in zip(groups, sides, strict=True) for index in group}
    return {side: [record for index, record in enumerate(records) if side_of[index] == side] for side in shares}


def _groups_of_copies(records: Sequence[Record], by_picture: bool) -> Sequence[Sequence[int]]:
    """The records' indices, in groups. A photo without copies is a group of one."""
    relations = [copies.same_name(records), copies.same_bytes(records)]
    if by_picture:
        thumbnails = track(map_in_threads(thumbnail, records), "Comparing photos", len(records))
        relations.append(copies.same_picture(list(thumbnails)))
    return copies.families(len(records), *relations)


def _classes_in(record: Record, dataset: Dataset) -> set[str]:
    """The classes of a photo's boxes or, in a set of masks alone, of its mask."""
    if dataset.class_names or not record.mask:
        return {dataset.class_names[label] for label in record.labels.tolist()}
    legend = dataset.mask_legend
    pixels = np.bincount(read_mask(record, legend).ravel())
    return {name for name, count in zip(legend.names, pixels, strict=False) if count}


def stratify(contents: Sequence[set[str]], sizes: Sequence[int], shares: Mapping[str, float], seed: int) -> list[str]:
    """Choose a side for each group of photos, given its classes in ``contents`` and its number of photos in ``sizes``.

    ``shares`` has the fraction that each side should get, and earlier sides are served first. This is iterative
    stratification (Sechidis et al., 2011), after a first pass that gives every side one group of each class.
    """
    deal = _Deal(contents, sizes, shares, seed)
    for name in deal.rarest_first:
        for side in shares:
            deal.give_first_group(name, side)
    for name in deal.rarest_first:
        deal.share_out(name)
    return [deal.side_of[group] for group in range(len(contents))]


class _Deal:
    """The groups that ``stratify`` has placed so far. A group is an index into ``contents`` and ``sizes``."""

    def __init__(
        self, contents: Sequence[set[str]], sizes: Sequence[int], shares: Mapping[str, float], seed: int
    ) -> None:
        self._contents = contents
        self._sizes = sizes
        self._shares = shares
        shuffled = np.random.default_rng(seed).permutation(len(contents)).tolist()
        self._groups_with: dict[str, list[int]] = defaultdict(list)
        for group in shuffled:
            for name in contents[group]:
                self._groups_with[name].append(group)
        self.rarest_first = sorted(self._groups_with, key=lambda name: (len(self._groups_with[name]), name))
        self.rarest_first.append(_ANY_CLASS)
        self._groups_with[_ANY_CLASS] = shuffled

        self.side_of: dict[int, str] = {}
        # These count by class.
        self._all_photos = {name: sum(sizes[group] for group in groups) for name, groups in self._groups_with.items()}
        self._placed_photos: dict[str, Counter[str]] = {side: Counter() for side in shares}
        self._groups_left = {name: len(groups) for name, groups in self._groups_with.items()}

    def give_first_group(self, name: str, side: str) -> None:
        """If ``side`` lacks the class ``name``, give it a group of that class that the other sides can best spare."""
        if not self._placed_photos[side][name] and self._groups_left[name]:
            candidates = islice(self._unplaced(name), _MAX_CANDIDATES)
            self._place(min(candidates, key=partial(self._harm, side=side)), side)

    def share_out(self, name: str) -> None:
        """Give each remaining group of the class ``name`` to the side that is furthest below its share."""
        for group in self._unplaced(name):
            self._place(group, max(self._shares, key=partial(self._shortfalls, name=name)))

    def _unplaced(self, name: str) -> Iterator[int]:
        return (group for group in self._groups_with[name] if group not in self.side_of)

    def _place(self, group: int, side: str) -> None:
        self.side_of[group] = side
        for name in (*self._contents[group], _ANY_CLASS):
            self._placed_photos[side][name] += self._sizes[group]
            self._groups_left[name] -= 1

    def _harm(self, group: int, side: str) -> int:
        """How many classes would lose a group that another side still needs, if ``side`` took this one."""
        harmed = 0
        for name in self._contents[group]:
            waiting = [other for other in self._shares if other != side and not self._placed_photos[other][name]]
            if self._groups_left[name] <= len(waiting):
                harmed += 1
        return harmed

    def _shortfalls(self, side: str, name: str) -> list[float]:
        """How many photos a side lacks of the class ``name`` and then, to break a tie, of any class."""
        return [
            self._shares[side] * self._all_photos[key] - self._placed_photos[side][key] for key in (name, _ANY_CLASS)
        ]
