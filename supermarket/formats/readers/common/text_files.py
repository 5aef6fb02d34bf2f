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
    """The text of a file in UTF-8, or in the UTF-16 that Windows calls Unicode.

    Raises ``UserError`` for another encoding, or for more than ``limit_mb`` megabytes.
    """
    content = read_limited(path, limit_mb)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def numbered_lines(path: str | PathLike[str]) -> list[tuple[int, str]]:
    """The lines of a text file that are not blank, each after its number, counted from 1."""
    return [(number, line) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def ends_of(path: Path) -> str:
    """The text of a file's first and last 64 KB, or an empty text if it cannot be read.

    That tells a file's format, though it may be gigabytes long.
    """
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
            file.seek(max(len(start), path.stat().st_size - _SNIFFED_BYTES))
            end = file.read(_SNIFFED_BYTES)
    except OSError:
        return ""
    return (start + end).decode(json.detect_encoding(start), "replace").lstrip()


def read_xml(path: Path, limit_mb: int = LABEL_FILE_MB) -> ElementTree.Element:
    """The root element of an XML file. Raises ``UserError`` if it is not valid, or has over ``limit_mb`` megabytes."""
    try:
        return ElementTree.fromstring(read_limited(path, limit_mb).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not valid XML in UTF-8: {error}.") from error


def read_json(path: Path, limit_mb: int) -> Any:
    """The value in a JSON file. Raises ``UserError`` if it is not valid, or has over ``limit_mb`` megabytes."""
    try:
        return json.loads(read_limited(path, limit_mb))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


class EntryPlaces:
    """Called with an entry's index in a JSON or XML file, gives its place for a message: ``a.xml, line 9, object[1]``.

    Parsers forget lines, so the file is searched for ``marker``, a regular expression that matches once in each entry.
    ``name`` is what the list of entries is called.
    """

    def __init__(self, path: Path, marker: bytes, name: str) -> None:
        self.path = path
        self.marker = marker
        self.name = name

    @cached_property
    def _lines(self) -> list[int]:
        content = self.path.read_bytes()
        line_ends = [match.start() for match in re.finditer(rb"\r\n?|\n", content)]
        return [bisect(line_ends, match.start()) + 1 for match in re.finditer(self.marker, content)]

    def __call__(self, index: int) -> str:
        """The file, the line if it can be found, and the entry at ``index``, counted from 0."""
        line = f", line {self._lines[index]}" if index < len(self._lines) else ""
        return f"{self.path}{line}, {self.name}[{index}]"
