"""An audit as a table for a spreadsheet."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from supermarket.shelf.results import AuditedPhoto, UnjudgedPhoto

_COLUMNS = ("photo", "row", "kind", "product", "facings", "planned", "left_neighbour", "right_neighbour")


def write_table(path: Path, photos: Sequence[AuditedPhoto | UnjudgedPhoto]) -> None:
    """Write a CSV file with a line for each product in a row, each gap, each finding and each unjudged photo."""
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore")
        writer.writeheader()
        for photo in photos:
            for line in _lines(photo):
                line["photo"] = str(photo.image)
                writer.writerow({column: _as_text(value) for column, value in line.items()})


def _lines(photo: AuditedPhoto | UnjudgedPhoto) -> Iterator[dict[str, Any]]:
    if isinstance(photo, UnjudgedPhoto):
        yield {"kind": f"cannot be judged: {photo.reason}"}
        return
    for row in photo.rows:
        for product, count in row.facings.items():
            yield {"row": row.row, "kind": "on shelf", "product": product, "facings": count}
    for gap in photo.gaps:
        yield {**gap.to_dict(), "kind": f"gap, {gap.status}", "facings": gap.width_in_facings}
    for finding in photo.planogram or ():
        yield {**finding.to_dict(), "facings": finding.found}


def _as_text(value: Any) -> Any:
    """Put a quote before a cell that starts like a formula, which a spreadsheet would run."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
