"""Reading label files, and naming a place in one."""

import json
import re
from bisect import bisect
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from supermarket.errors import UserError
from supermarket.formats.limits import read_limited


def numbered_lines(path: str | PathLike[str]) -> list[tuple[int, str]]:
    """The lines that are not blank."""
    try:
        text = read_limited(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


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
