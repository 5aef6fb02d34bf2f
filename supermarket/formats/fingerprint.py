"""A dataset's version, from its contents."""

import hashlib
from collections.abc import Sequence
from itertools import chain

from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Record
from supermarket.support.files import sha256_of
from supermarket.support.parallel import map_in_threads

_PHOTOS_PER_TASK = 64


def fingerprint_of(dataset: Dataset) -> str:
    """Sixteen hexadecimal digits that change when a class, or a training or validation photo or its labels, does.

    They do not depend on the photos' folder, names or order.
    """
    digest = hashlib.sha256(ascii(dataset.class_names).encode())
    for name in ("train", "val"):
        if name not in dataset.split_names:
            continue
        records = dataset.split(name).renumbered(dataset.class_names).records
        tasks = (records[start : start + _PHOTOS_PER_TASK] for start in range(0, len(records), _PHOTOS_PER_TASK))
        photo_digests = chain.from_iterable(map_in_threads(_digests_of, tasks))
        digest.update(name.encode())
        digest.update(b"".join(sorted(photo_digests)))
    return digest.hexdigest()[:16]


def _digests_of(records: Sequence[Record]) -> list[bytes]:
    digests = []
    for record in records:
        files = [sha256_of(file) for file in (record.image, record.mask) if file]
        labels = [record.boxes.astype(float).round(2).tolist(), record.labels.tolist(), record.crowd.tolist()]
        outlines = [shape.as_values() for shape in record.outlines]
        digests.append(hashlib.sha256(ascii([files, labels, outlines]).encode()).digest())
    return digests
