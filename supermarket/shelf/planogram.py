"""What should stand where, and how a photo differs from that."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.limits import read_limited
from supermarket.formats.names import clean_name
from supermarket.shelf.gaps import NOT_SEEN
from supermarket.shelf.json_record import JsonRecord

MISSING, MISPLACED, UNDER_FACED = "missing", "misplaced", "under-faced"
_COLUMNS = ("product", "row", "facings")
# Where the comma is the decimal mark, spreadsheets separate with semicolons. Excel's first line may name any other.
_SEPARATORS = ",;\t"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\n ])', re.IGNORECASE)
_MAX_HEADER_LINE = 100
# Facings by row number and product.
Facings = Mapping[tuple[int, str], int]


@dataclass(frozen=True)
class Finding(JsonRecord):
    """A difference from the planogram: ``product`` has ``found`` facings in ``row``, and ``planned`` were wanted.

    ``kind`` is ``missing``, ``under-faced``, ``misplaced`` or ``not seen``.
    """

    kind: str
    product: str
    row: int
    planned: int
    found: int


def read_planogram(path: str | Path, products: Sequence[str]) -> Facings:
    """The planned facings by row and product, from a CSV file with the columns product, row and facings.

    Row 1 is the top. Lines for one product and row add up, and titles above the header are passed over. Raises
    ``UserError``, naming the line, for a faulty file or a product that is not one of ``products``.
    """
    path = Path(path)
    try:
        text = read_limited(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. In the spreadsheet, save it as CSV UTF-8.") from error
    lines = io.StringIO(text, newline=None).readlines()
    separator, start = _find_header(path, lines)
    (_, names), *records = _records(path, lines, separator, start, strict=True)
    header = [name.lower() for name in names]
    for number, cells in _records(path, lines[:start], separator):
        # Sorting a sheet can move its header down among the products, which must not pass for titles.
        named = dict(zip(header, cells, strict=False))
        if named.get("product") in products and named.get("row", "")[:1].isdigit():
            raise UserError(f"{path}, line {number}: a product stands above the header. Move the header to the top.")
    if not records:
        raise UserError(f"{path} has no products below its header.")
    planned = Counter[tuple[int, str]]()
    for number, cells in records:
        where = f"{path}, line {number}"
        named = dict(zip(header, cells, strict=False))
        product = named.get("product", "")
        if any(cells[len(header) :]):
            raise UserError(f"{where} has more cells than the header. Put a name with {separator!r} in quotes.")
        if product not in products:
            raise UserError(f"{where}: the detector knows no product {product!r}.{did_you_mean(product, products)}")
        row = _whole_number(named.get("row", ""), "row", 1, where)
        facings = _whole_number(named.get("facings", ""), "facings", 0, where)
        planned[row, product] += facings
    return {place: facings for place, facings in planned.items() if facings}


def _find_header(path: Path, lines: Sequence[str]) -> tuple[str, int]:
    """The separator, and the index of the line that names the columns."""
    stated = _SEPARATOR_LINE.match(lines[0]) if lines else None
    separators = (stated[1] if stated else "") + _SEPARATORS
    for start in range(min(len(lines), _MAX_HEADER_LINE)):
        for separator in separators:
            _, cells = next(_records(path, lines[start:_MAX_HEADER_LINE], separator), (0, []))
            names = [name.lower() for name in cells]
            if all(names.count(name) == 1 for name in _COLUMNS):
                return separator, start
    raise UserError(
        f"{path} needs a header that names each of {', '.join(_COLUMNS)} once, in its first {_MAX_HEADER_LINE} lines."
    )


def _records(
    path: Path, lines: Sequence[str], separator: str, start: int = 0, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each record that is not blank, from the index ``start`` on."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start + reader.line_num, list(map(clean_name, cells))
    except csv.Error as error:
        raise UserError(f"{path}, line {start + reader.line_num}: {error}.") from error


def _whole_number(text: str, name: str, minimum: int, where: str) -> int:
    # 1.000 is one in some countries and a thousand in others.
    is_number = re.fullmatch(r"\+?\d+([.,]\d{1,2})?([eE][+-]?\d+)?", text)
    number = float(text.replace(",", ".")) if is_number else -1.0
    if not (number.is_integer() and minimum <= number <= 999):
        raise UserError(f"{where}: {name} must be a whole number from {minimum} to 999, not {text!r}.")
    return int(number)


def compare(planned: Facings, found: Facings, hidden_rows: Collection[int]) -> Iterator[Finding]:
    """The differences between the ``planned`` facings and those ``found``, by row and then by product.

    A shortfall in one of the ``hidden_rows``, which a hand partly hides, is ``not seen`` and never ``missing``.
    """
    for row, product in sorted({*planned, *found}):
        wanted = planned.get((row, product), 0)
        there = found.get((row, product), 0)
        if not wanted:
            kind = MISPLACED
        elif there >= wanted:
            continue
        elif row in hidden_rows:
            kind = NOT_SEEN
        elif there:
            kind = UNDER_FACED
        else:
            kind = MISSING
        yield Finding(kind, product, row, wanted, there)
