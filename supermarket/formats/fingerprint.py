"""A dataset's version, from its contents."""

import hashlib

from supermarket.formats.dataset import Dataset
from supermarket.formats.records import Record
from supermarket.support.files import sha256_of
from supermarket.support.parallel import map_in_threads

_PHOTOS_PER_TASK = 64


def fingerprint_of(dataset: Dataset) -> str:
    """Covers the training and validation photos' bytes and labels, and not their folder, names or order."""
    digest = hashlib.sha256(ascii(dataset.class_names).encode())
    for name in ("train", "val"):
        if name in dataset.split_names:
            records = dataset.split(name).renumbered(dataset.class_names).records
            tasks = (records[at : at + _PHOTOS_PER_TASK] for at in range(0, len(records), _PHOTOS_PER_TASK))
            digests = map_in_threads(lambda task: list(map(_digest_of, task)), tasks)
            digest.update(b"".join([name.encode(), *sorted(one for task in digests for one in task)]))
    return digest.hexdigest()[:16]


def _digest_of(record: Record) -> bytes:
    files = [sha256_of(file) for file in (record.image, record.mask) if file]
    labels = [column.tolist() for column in (record.boxes.astype(float).round(2), record.labels, record.crowd)]
    return hashlib.sha256(ascii([files, labels, [shape.as_values() for shape in record.outlines]]).encode()).digest()
