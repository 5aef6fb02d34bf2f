"""Reading label files, and naming a place in one."""

import json
import re
from bisect import bisect
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from supermarket.errors import UserError
from supermarket.formats.limits import LABEL_FILE_MB, read_limited

_SNIFFED_BYTES = 2**16


def read_text(path: str | PathLike[str], limit_mb: int = LABEL_FILE_MB) -> str:
    """A file in UTF-8, or in the UTF-16 that Windows calls Unicode."""
    content = read_limited(path, limit_mb)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def numbered_lines(path: str | PathLike[str]) -> list[tuple[int, str]]:
    """The lines that are not blank."""
    return [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def ends_of(path: Path) -> str:
    """The text at a file's two ends, which tells its format though it may be gigabytes long. Empty if unreadable."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
            file.seek(max(len(start), path.stat().st_size - _SNIFFED_BYTES))
            return (start + file.read(_SNIFFED_BYTES)).decode(json.detect_encoding(start), "replace").lstrip()
    except OSError:
        return ""


def read_xml(path: Path, limit_mb: int = LABEL_FILE_MB) -> ElementTree.Element:
    """The root element of an XML file."""
    try:
        return ElementTree.fromstring(read_limited(path, limit_mb).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML in UTF-8: {error}.") from error


def read_json(path: Path, limit_mb: int) -> Any:
    try:
        return json.loads(read_limited(path, limit_mb))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


class EntryPlaces:
    """Names the n-th entry of a JSON or XML file. Parsers forget lines, so ``marker`` finds the entries again."""

    def __init__(self, path: Path, marker: bytes, name: str) -> None:
        self.path, self.marker, self.name = path, marker, name

    @cached_property
    def _lines(self) -> list[int]:
        content = self.path.read_bytes()
        line_ends = [match.start() for match in re.finditer(rb"\r\n?|\n", content)]
        return [bisect(line_ends, match.start()) + 1 for match in re.finditer(self.marker, content)]

    def __call__(self, index: int) -> str:
        line = f", line {self._lines[index]}" if index < len(self._lines) else ""
        return f"{self.path}{line}, {self.name}[{index}]"
