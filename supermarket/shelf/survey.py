"""What one photo shows: its rows, products and gaps, and how it differs from the planogram."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from supermarket.runtime import Detections, Segmentation
from supermarket.shelf.gaps import NOT_SEEN, Cover, Gap, gaps_in, with_empty_rows
from supermarket.shelf.json_record import JsonRecord
from supermarket.shelf.planogram import Facings, Finding, compare
from supermarket.shelf.rows import Facing, Row, find_rows

# Four ``[x, y]`` points in the photo's pixels, clockwise from the top left.
Corners = list[list[float]]
# With no product to measure, a photo is taken to be so many products wide.
_ASSUMED_FACINGS_ACROSS = 20


@dataclass(frozen=True)
class ShelfRow(JsonRecord):
    """A row of a shelf. ``row`` is its number, from 1 at the top.

    ``left_to_right`` names the product of each facing, and ``facings`` counts them by product. ``corners`` enclose
    the products, and are ``None`` for a bare row.
    """

    row: int
    left_to_right: list[str]
    facings: dict[str, int]
    corners: Corners | None


@dataclass(frozen=True)
class ShelfGap(JsonRecord):
    """A stretch of the row numbered ``row`` that shows no product.

    ``status`` is ``empty``, ``not seen`` or ``suspected``. A neighbour is a product's name, or ``None`` at the row's
    end. ``width_in_facings`` counts in the median width of the photo's facings.
    """

    row: int
    status: str
    left_neighbour: str | None
    right_neighbour: str | None
    width_in_facings: float
    corners: Corners


@dataclass(frozen=True)
class ProductShare(JsonRecord):
    """How much of a photo's shelf one product has. ``units`` also counts stacked packs, and shares are from 0 to 1."""

    facings: int
    units: int
    share_by_count: float
    share_by_width: float


@dataclass(frozen=True)
class Survey(JsonRecord):
    """What one photo shows.

    Attributes:
        tilt_degrees: The slope of the rows, positive if they fall to the right.
        capped: Whether the limit on boxes was reached, so that products may be missing.
        rows: Top first.
        products: By name, the one with most facings first.
        gaps: Row by row.
        planogram: The differences from the planogram, or ``None`` if there was none to compare with.
    """

    tilt_degrees: float
    capped: bool
    rows: list[ShelfRow]
    products: dict[str, ProductShare]
    gaps: list[ShelfGap]
    planogram: list[Finding] | None


def survey(
    found: Detections, size_wh: tuple[int, int], marked: Segmentation | None = None, planned: Facings | None = None
) -> Survey:
    """Survey a photo of ``size_wh`` from its boxes and, if there are any, its mask and the ``planned`` facings."""
    rows, tilt = find_rows(found, size_wh)
    cover = None
    if marked is not None:
        cover = Cover.of(marked)
        rows = with_empty_rows(rows, tilt, cover)
    facings = [facing for row in rows for facing in row.facings]
    if facings:
        usual_width = float(np.median([facing.width for facing in facings]))
    else:
        usual_width = size_wh[0] / _ASSUMED_FACINGS_ACROSS

    shelf_rows, gaps = [], []
    for number, row in enumerate(rows, start=1):
        shelf_rows.append(_shelf_row(number, row))
        gaps += [_shelf_gap(number, row, gap, usual_width) for gap in gaps_in(row, usual_width, cover)]
    return Survey(
        tilt_degrees=round(math.degrees(tilt), 1),
        capped=found.capped,
        rows=shelf_rows,
        products=_shares(facings),
        gaps=gaps,
        planogram=None if planned is None else _findings(planned, shelf_rows, gaps),
    )


def _shelf_row(number: int, row: Row) -> ShelfRow:
    products = [facing.product for facing in row.facings]
    corners = None
    if row.facings:
        corners = row.corners(row.facings[0].left, row.facings[-1].right).round(1).tolist()
    return ShelfRow(number, products, dict(Counter(products)), corners)


def _shelf_gap(number: int, row: Row, gap: Gap, usual_width: float) -> ShelfGap:
    width_in_facings = float(round((gap.right - gap.left) / usual_width, 1))
    corners = row.corners(gap.left, gap.right).round(1).tolist()
    return ShelfGap(number, gap.status, gap.left_neighbour, gap.right_neighbour, width_in_facings, corners)


def _findings(planned: Facings, rows: list[ShelfRow], gaps: list[ShelfGap]) -> list[Finding]:
    found = {(row.row, product): count for row in rows for product, count in row.facings.items()}
    hidden_rows = {gap.row for gap in gaps if gap.status == NOT_SEEN}
    return list(compare(planned, found, hidden_rows))


def _shares(facings: list[Facing]) -> dict[str, ProductShare]:
    total_width = sum(facing.width for facing in facings)
    shares = {}
    for product, count in Counter(facing.product for facing in facings).most_common():
        own = [facing for facing in facings if facing.product == product]
        shares[product] = ProductShare(
            facings=count,
            units=sum(facing.units for facing in own),
            share_by_count=round(count / len(facings), 4),
            share_by_width=round(float(sum(facing.width for facing in own) / total_width), 4),
        )
    return shares
