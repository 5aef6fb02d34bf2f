"""The monitor's YAML file."""

import datetime
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import yaml

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.limits import read_limited
from supermarket.formats.paths import absolute, written_path
from supermarket.monitor.drift import ANOMALIES
from supermarket.runtime.bundles.bundle import MANIFEST
from supermarket.runtime.sources.finding import Source, stream_named

Section = TypeVar("Section")
# What the state folder gets.
HISTORY, REVIEW, MODELS = "history.sqlite", "review", "models"
# A login, an IP address or a port, as at the start of a URL that lacks its rtsp://
_BARE_URL = re.compile(r"[^/\\]{2,}:.*@|\d+(\.\d+){3}(/|$)|[\w.-]{2,}:\d+(/|$)")


def _number(default: float | None, least: float, most: float, whole: bool = False) -> Any:
    def checked(value: Any) -> float:
        number = float(str(value))  # YAML takes 1e6 for text.
        if not least <= number <= most or (whole and number % 1):
            raise ValueError
        return int(number) if whole else number

    return _setting(default, checked, f"a {'whole ' * whole}number from {least} to {most}")


def _setting(default: Any, checked: Any, expected: str) -> Any:
    return field(default=default, metadata={"checked": checked, "expected": expected})


def _text(value: Any) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError
    return str(value).strip()


def _one_of(*choices: str) -> Any:
    return _setting(
        choices[0], lambda value: {name.lower(): name for name in choices}[value.lower()], " or ".join(choices)
    )


def _words(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):  # A command that is copied from a web page can have no-break spaces.
        return tuple(shlex.split(value.replace("\N{NO-BREAK SPACE}", " ")))
    return tuple(map(str, value))


def _kinds(value: Any) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    return tuple({name: name for name in ANOMALIES}[name] for name in names)


def _url(value: str) -> str:
    parts = urlsplit(value.strip())
    # Asking for the port raises where a password's own /, ? or # has cut the host off.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError
    return value.strip()


def _hours(value: str) -> tuple[datetime.time, datetime.time]:
    start, end = (datetime.datetime.strptime(part.strip(), "%H:%M").time() for part in value.split("-"))
    return start, end


def _sources(value: Mapping[Any, Any]) -> dict[str, str]:
    if not value.keys():
        raise ValueError
    return {_text(name): _text(address) for name, address in value.items()}


@dataclass(frozen=True)
class AlarmSettings:
    command: tuple[str, ...] = _setting((), _words, "a command, or a list of its words")
    webhook: str | None = _setting(
        None, _url, "a URL that starts with http:// or https://, with any / ? # in its password as %2F %3F %23"
    )
    anomalies: tuple[str, ...] = _setting(tuple(ANOMALIES), _kinds, f"a list out of {', '.join(ANOMALIES)}")
    cooldown_minutes: float = _number(720, 0, 10**6)
    timeout_minutes: float = _number(720, 0.001, 10**6)


@dataclass(frozen=True)
class ReviewSettings:
    tool: str = _one_of("labelme", "labelImg")
    every_seconds: float = _number(60, 0, 10**7)
    spot_check_hours: float = _number(6, 0, 10**6)
    most_mb: float = _number(1000, 0, 10**7)
    least_score: float | None = _number(None, 0, 1)


@dataclass(frozen=True)
class Settings:
    """Paths start at ``folder``, where the file lies."""

    folder: Path
    bundle: str = _setting(MISSING, _text, "a bundle's folder")
    sources: dict[str, str] = _setting(MISSING, _sources, "names, each with a folder, camera or URL")  # noqa: RUF009
    state: str = _setting("monitor_state", _text, "a folder")
    every_seconds: float = _number(2, 0, 86_400)
    hours: tuple[datetime.time, datetime.time] | None = _setting(None, _hours, "a span such as 07:00-22:00")
    window: int = _number(40, 16, 1000, whole=True)
    history_frames: int = _number(1_000_000, 100, 10**9, whole=True)
    host: str = _setting("127.0.0.1", _text, "an address of this machine")
    port: int = _number(9108, 0, 65_535, whole=True)
    device: str = _setting("auto", _text, "auto, cpu or cuda")
    threads: int | None = _number(None, 1, 1024, whole=True)
    alarm: AlarmSettings = field(default_factory=AlarmSettings)
    review: ReviewSettings = field(default_factory=ReviewSettings)

    def path(self, text: str) -> Path:
        return absolute(self.folder / written_path(text))

    @property
    def bundle_folder(self) -> Path:
        """The watched folder, also where ``bundle`` names its ``bundle.json``."""
        path = self.path(self.bundle)
        return path.parent if path.name == MANIFEST else path

    def source(self, name: str) -> Source:
        """A stream, or a folder. The folder may be away just now."""
        text = self.sources[name]
        path = self.path(text)
        if os.path.isdir(path):  # Unlike Path's, it does not raise for a share that is down.
            return path
        if stream := stream_named(text):
            return stream
        if os.path.exists(path) or _BARE_URL.match(text):
            raise UserError(f"The source {name}, {text.rpartition('@')[2]}, is no folder, camera number or URL.")
        return path

    def is_open(self, now: datetime.time) -> bool:
        if self.hours is None:
            return True
        start, end = self.hours
        return start <= now < end if start < end else not end <= now < start


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a repeated key replace the first, which would drop a camera."""
        keys = [key.value for key, _ in node.value]
        for at, (key, _) in enumerate(node.value):
            if key.value in keys[:at]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is there twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_settings(location: str | Path) -> Settings:
    path = absolute(location)
    try:
        document = yaml.load(read_limited(path, 1), _Loader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return _section(Settings, document, f"{path}: ", folder=path.parent)


def _section(kind: type[Section], given: Any, where: str, **values: Any) -> Section:
    known = {setting.name: setting for setting in fields(kind) if setting.name not in values}  # type: ignore[arg-type]
    if not isinstance(given, Mapping):
        raise UserError(f"{where.rstrip('. :')} must hold settings, such as '{next(iter(known))}: ...'.")
    for name in given:
        if name not in known:
            raise UserError(f"{where}{name} is not a setting.{did_you_mean(str(name), known)}")
    for name, setting in known.items():
        if given.get(name) is None and (setting.default, setting.default_factory) != (MISSING, MISSING):
            continue
        if not setting.metadata:
            values[name] = _section(setting.default_factory, given[name], f"{where}{name}.")  # type: ignore[arg-type]
            continue
        try:
            values[name] = setting.metadata["checked"](given[name])
        except (ValueError, TypeError, LookupError, AttributeError):
            raise UserError(f"{where}{name} must be {setting.metadata['expected']}.") from None
    return kind(**values)
