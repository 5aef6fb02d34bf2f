"""Turning the dataclasses of an audit into the plain values of ``audit.json``."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class JsonRecord:
    """A dataclass whose fields are keys of ``audit.json``, except those that its ``repr`` leaves out."""

    def to_dict(self) -> dict[str, Any]:
        """This part of ``audit.json``, as dicts, lists, strings and numbers."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self) if field.repr}


def _plain(value: Any) -> Any:
    if isinstance(value, JsonRecord):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value
