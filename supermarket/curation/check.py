"""Every problem of a dataset, found in one pass."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from typing_extensions import NotRequired, TypedDict

from supermarket.errors import UserError
from supermarket.evaluation.rarity import rarity_of
from supermarket.formats.dataset import Dataset, no_boxes_message
from supermarket.formats.findings import Findings
from supermarket.formats.images.thumbnails import thumbnail
from supermarket.formats.records import Record, Split
from supermarket.formats.splits import copies
from supermarket.support.parallel import map_in_threads
from supermarket.support.progress import track

COPIES = "groups of augmented copies or duplicates within a split"
LEAKS = "leaks: groups of augmented copies or duplicates across splits"
_MAX_SHOWN = 20
_PERCENTILES = (0, 5, 50, 95, 100)


class ClassCounts(TypedDict):
    """A class's ``boxes``, and the ``photos`` that show it, by split. ``rarity`` needs a training split."""

    boxes: dict[str, int]
    photos: dict[str, int]
    rarity: NotRequired[str]


class Report(TypedDict):
    """The contents of ``report.json``.

    ``splits`` has a line about each split. ``box_sizes`` has the percentiles of ``width`` and ``height`` in pixels.
    ``warnings`` lists, for each kind, the files and lines where it was found.
    """

    path: str
    format: str
    splits: dict[str, str]
    classes: dict[str, ClassCounts]
    mask_classes: list[str]
    box_sizes: dict[str, dict[str, float]]
    warnings: dict[str, list[str]]
    errors: list[str]


def check(location: str | Path) -> tuple[Dataset, Report]:
    """Read and decode the whole dataset at ``location``. Returns it, without what could not be read, and a report."""
    findings = Findings(collect=True)
    dataset = Dataset(location, findings)
    has_masks = any(record.mask for record in dataset.records)
    for split in dataset.splits:
        if not split.records and not dataset.holds_out:
            findings.error(f"{split.source}: the {split.name} split has no readable photos.")
        elif split.records and split.name != "test" and not split.box_count and not has_masks:
            findings.error(no_boxes_message(split, dataset))
    mask_names = dataset.mask_legend.names if has_masks else ()
    _check_photos(dataset.splits, findings)
    names = dataset.class_names if dataset.splits else ()
    classes = _class_table(names, dataset.splits)
    _check_classes(classes, findings)
    warnings = defaultdict(list)
    for kind, place in findings.notes:
        warnings[kind].append(place)
    report = Report(
        path=str(dataset.path),
        format=dataset.format,
        splits={split.name: split.summary().removeprefix(f"{split.name}: ") for split in dataset.splits},
        classes=classes,
        mask_classes=list(mask_names),
        box_sizes=_size_percentiles(box_sizes(dataset.records)),
        warnings=dict(warnings),
        errors=list(findings.errors),
    )
    return dataset, report


def box_sizes(records: Sequence[Record]) -> np.ndarray:
    """The ``(n, 2)`` widths and heights of all the records' boxes, in their photos' pixels."""
    boxes = np.concatenate([np.empty((0, 4)), *(record.boxes for record in records)])
    return boxes[:, 2:] - boxes[:, :2]


def _size_percentiles(sizes_wh: np.ndarray) -> dict[str, dict[str, float]]:
    if not len(sizes_wh):
        return {}
    table = {}
    for column, side in enumerate(("width", "height")):
        values = np.percentile(sizes_wh[:, column], _PERCENTILES).round(1).tolist()
        table[side] = {str(rank): value for rank, value in zip(_PERCENTILES, values, strict=True)}
    return table


def _check_photos(splits: Sequence[Split], findings: Findings) -> None:
    """Decode every photo, and look for copies among the sound ones."""

    def decode(record: Record) -> np.ndarray | UserError:
        try:
            return thumbnail(record)
        except UserError as error:
            return error

    photos = [(split.name, record) for split in splits for record in split.records]
    decoded = track(map_in_threads(decode, (record for _, record in photos)), "Decoding photos", len(photos))
    sides = []
    records = []
    thumbnails = []
    for (side, record), result in zip(photos, decoded, strict=True):
        if isinstance(result, UserError):
            findings.error(str(result))
        else:
            sides.append(side)
            records.append(record)
            thumbnails.append(result)
    relations = (copies.same_name(records), copies.same_bytes(records), copies.same_picture(thumbnails))
    for group in copies.families(len(records), *relations):
        if len(group) > 1:
            members = [f"{records[index].image} ({sides[index]})" for index in group]
            spans_splits = len({sides[index] for index in group}) > 1
            findings.note(LEAKS if spans_splits else COPIES, partial(", ".join, members))


def _class_table(names: Sequence[str], splits: Sequence[Split]) -> dict[str, ClassCounts]:
    table = {name: ClassCounts(boxes={}, photos={}) for name in names}
    for split in splits:
        boxes = split.boxes_per_class().tolist()
        photos = split.photos_per_class().tolist()
        for index, name in enumerate(names):
            table[name]["boxes"][split.name] = boxes[index]
            table[name]["photos"][split.name] = photos[index]
            if split.name == "train":
                table[name]["rarity"] = rarity_of(photos[index])
    return table


def _check_classes(classes: dict[str, ClassCounts], findings: Findings) -> None:
    """Note the classes that a split lacks, and the names that look like spellings of one."""
    spellings = defaultdict(list)
    for name, counts in classes.items():
        for side in ("train", "val"):
            if counts["boxes"].get(side) == 0:
                findings.note(f"classes with no box in {side}", partial(str, name))
        letters_and_digits = "".join(filter(str.isalnum, name.casefold()))
        spellings[letters_and_digits].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            findings.note("sets of class names that differ only in case or punctuation", partial(", ".join, alike))


def format_report(report: Report) -> str:
    """The report as ``data check`` prints it, with only the first 20 places of each kind of warning."""
    lines = [f"{report['path']}: {report['format']}"]
    lines += [f"  {name}: {text}" for name, text in report["splits"].items()]
    if report["mask_classes"]:
        numbered = [f"{value} {name}" for value, name in enumerate(report["mask_classes"])]
        lines.append(f"  mask classes: {', '.join(numbered)}")
    if report["classes"]:
        lines += ["", "Boxes (photos) by class:", _table_row(list(report["splits"]), "", "class")]
    for name, counts in report["classes"].items():
        cells = [f"{counts['boxes'][side]} ({counts['photos'][side]})" for side in report["splits"]]
        lines.append(_table_row(cells, counts.get("rarity", ""), name))
    for side, sizes in report["box_sizes"].items():
        lines.append(
            f"Box {side} in pixels: least {sizes['0']:g}, 5% {sizes['5']:g}, median {sizes['50']:g}, "
            f"95% {sizes['95']:g}, most {sizes['100']:g}"
        )
    for kind, places in report["warnings"].items():
        lines += ["", f"Warning: {len(places)} {kind}"]
        lines += [f"  {place}" for place in places[:_MAX_SHOWN]]
        if len(places) > _MAX_SHOWN:
            lines.append(f"  and {len(places) - _MAX_SHOWN} more, all in report.json")
    if report["errors"]:
        lines += ["", f"{len(report['errors'])} errors:"]
        lines += [f"  {error}" for error in report["errors"]]
    return "\n".join(lines)


def _table_row(cells: Sequence[str], rarity: str, name: str) -> str:
    return "".join(f"{cell:>16}" for cell in cells) + f"{rarity:>10}  {name}"
