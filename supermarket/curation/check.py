"""Every problem of a dataset, found in one pass."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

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


def check(location: str) -> tuple[Dataset, dict[str, Any]]:
    """The dataset, without what could not be read, and a report of plain values."""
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
    classes = _class_table(names, dataset.splits, findings)
    sizes = box_sizes(dataset.records)
    warnings = defaultdict(list)
    for kind, place in findings.oddities:
        warnings[kind].append(place)
    return dataset, {
        "path": str(dataset.path),
        "format": dataset.format,
        "splits": {split.name: split.summary().partition(": ")[2] for split in dataset.splits},
        "classes": classes,
        "mask_classes": list(mask_names),
        "box_sizes": {
            side: dict(zip(map(str, _PERCENTILES), np.percentile(values, _PERCENTILES).round(1).tolist(), strict=True))
            for side, values in zip(("width", "height"), sizes.T, strict=True)
            if len(values)
        },
        "warnings": dict(warnings),
        "errors": list(findings.errors),
    }


def box_sizes(records: Sequence[Record]) -> np.ndarray:
    boxes = np.concatenate([np.empty((0, 4)), *(record.boxes for record in records)])
    return boxes[:, 2:] - boxes[:, :2]


def _check_photos(splits: Sequence[Split], findings: Findings) -> None:
    """Decode every photo, and look for copies among the sound ones."""

    def decode(record: Record) -> np.ndarray | UserError:
        try:
            return thumbnail(record)
        except UserError as error:
            return error

    photos = [(split.name, record) for split in splits for record in split.records]
    decoded = track(map_in_threads(decode, (record for _, record in photos)), "Decoding photos", len(photos))
    sides, records, thumbnails = [], [], []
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
            findings.note(LEAKS if len({sides[index] for index in group}) > 1 else COPIES, partial(", ".join, members))


def _class_table(names: Sequence[str], splits: Sequence[Split], findings: Findings) -> dict[str, dict[str, Any]]:
    boxes = {split.name: split.boxes_per_class().tolist() for split in splits}
    photos = {split.name: split.photos_per_class().tolist() for split in splits}
    table: dict[str, dict[str, Any]] = {}
    spellings = defaultdict(list)
    for index, name in enumerate(names):
        table[name] = {
            key: {side: counts[index] for side, counts in column.items()}
            for key, column in (("boxes", boxes), ("photos", photos))
        }
        if "train" in photos:
            table[name]["rarity"] = rarity_of(photos["train"][index])
        for side in ("train", "val"):
            if side in boxes and not boxes[side][index]:
                findings.note(f"classes with no box in {side}", partial(str, name))
        spellings["".join(filter(str.isalnum, name.casefold()))].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            findings.note("sets of class names that differ only in case or punctuation", partial(", ".join, alike))
    return table


def format_report(report: dict[str, Any]) -> str:
    lines = [f"{report['path']}: {report['format']}", *(f"  {name}: {text}" for name, text in report["splits"].items())]
    if report["mask_classes"]:
        lines.append(
            "  mask classes: " + ", ".join(f"{value} {name}" for value, name in enumerate(report["mask_classes"]))
        )
    if report["classes"]:
        lines += [
            "",
            "Boxes (photos) by class:",
            "".join(f"{name:>16}" for name in report["splits"]) + f"{'':>10}  class",
        ]
    for name, row in report["classes"].items():
        cells = (f"{row['boxes'][side]} ({row['photos'][side]})" for side in report["splits"])
        lines.append("".join(f"{cell:>16}" for cell in cells) + f"{row.get('rarity', ''):>10}  {name}")
    for side, sizes in report["box_sizes"].items():
        lines.append(
            "Box {} in pixels: least {:g}, 5% {:g}, median {:g}, 95% {:g}, most {:g}".format(side, *sizes.values())
        )
    sections = {f"Warning: {len(places)} {kind}": places for kind, places in report["warnings"].items()}
    for title, entries in sections.items():
        lines += ["", title, *(f"  {entry}" for entry in entries[:_MAX_SHOWN])]
        if len(entries) > _MAX_SHOWN:
            lines.append(f"  and {len(entries) - _MAX_SHOWN} more, all in report.json")
    if report["errors"]:
        lines += ["", f"{len(report['errors'])} errors:", *(f"  {error}" for error in report["errors"])]
    return "\n".join(lines)
