"""The monitor's settings and their YAML file. docs/store.md explains each of them."""

import datetime
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import override

from supermarket.errors import UserError, did_you_mean
from supermarket.formats.limits import read_limited
from supermarket.formats.paths import absolute, written_path
from supermarket.monitor.drift import ANOMALIES
from supermarket.runtime.bundles.bundle import MANIFEST
from supermarket.runtime.sources.finding import Source, stream_named

# What the state folder holds.
HISTORY = "history.sqlite"
REVIEW = "review"
MODELS = "models"

_MAX_FILE_MB = 1
# A login, an IP address or a port, as at the start of a URL that lacks its rtsp://
_BARE_URL = re.compile(r"[^/\\]{2,}:.*@|\d+(\.\d+){3}(/|$)|[\w.-]{2,}:\d+(/|$)")


def _as_number(value: Any) -> float:
    """YAML reads 1e6 as text, which must count as a number, and "yes" as True, which must not."""
    return float(str(value))


def _as_text(value: Any) -> str:
    """Stripped text that is not empty. YAML reads a camera's number, or a name such as 12, as an integer."""
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError("no text")
    return str(value).strip()


def _as_words(value: Any) -> list[str]:
    """The words of a list, or of a line as a shell would split it."""
    if isinstance(value, str):
        # A command that is copied from a web page can have no-break spaces.
        return shlex.split(value.replace("\N{NO-BREAK SPACE}", " "))
    if not isinstance(value, Iterable):
        raise ValueError("no words")
    return [str(word) for word in value]


def _as_anomalies(value: Any) -> list[str]:
    """The kinds of anomaly in a list, or in a line that has commas or spaces between them."""
    kinds = value.replace(",", " ").split() if isinstance(value, str) else _as_words(value)
    if not set(kinds) <= ANOMALIES.keys():
        raise ValueError("unknown anomaly")
    return kinds


def _as_tool(value: Any) -> str:
    """A labelling tool's name, in whichever case it was written."""
    name = str(value).lower()
    return "labelImg" if name == "labelimg" else name


def _as_hours(value: Any) -> list[datetime.time]:
    """The times in a span such as ``07:00-22:00``."""
    return [datetime.datetime.strptime(part.strip(), "%H:%M").time() for part in str(value).split("-")]


def _check_url(url: str) -> str:
    r"""Return an HTTP or HTTPS URL as it is.

    pydantic's ``HttpUrl`` reads ``https://shop\anna:password@host`` as a path on the host ``shop``, which would
    then be sent the password.
    """
    parts = urlsplit(url)
    # Asking for the port raises where a password's own /, ? or # has cut the host off.
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("no HTTP URL")
    return url


Number = Annotated[float, BeforeValidator(_as_number)]
WholeNumber = Annotated[int, BeforeValidator(_as_number)]
Text = Annotated[str, BeforeValidator(_as_text)]
Words = Annotated[tuple[str, ...], BeforeValidator(_as_words)]
AnomalyKinds = Annotated[tuple[str, ...], BeforeValidator(_as_anomalies)]
Tool = Annotated[Literal["labelme", "labelImg"], BeforeValidator(_as_tool)]
Hours = Annotated[tuple[datetime.time, datetime.time], BeforeValidator(_as_hours)]
Url = Annotated[Text, AfterValidator(_check_url)]


def _number(default: float | None, minimum: float, maximum: float) -> Any:
    return Field(default, ge=minimum, le=maximum, description=f"a number from {minimum} to {maximum}")


def _whole_number(default: int | None, minimum: int, maximum: int) -> Any:
    return Field(default, ge=minimum, le=maximum, description=f"a whole number from {minimum} to {maximum}")


class _Section(BaseModel):
    """A group of settings. A field's ``description`` completes the error message "KEY must be ..."."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_settings(cls, given: Any) -> Any:
        """A setting that is left blank keeps its default."""
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class AlarmSettings(_Section):
    """Which anomalies fire an alarm, and who is told of it."""

    command: Words = Field((), repr=False, description="a command, or a list of its words")
    webhook: Url | None = Field(
        None,
        repr=False,
        description="a URL that starts with http:// or https://, with any / ? # in its password as %2F %3F %23",
    )
    anomalies: AnomalyKinds = Field(tuple(ANOMALIES), description=f"a list out of {', '.join(ANOMALIES)}")
    cooldown_minutes: Number = _number(720, 0, 10**6)
    timeout_minutes: Number = _number(720, 0.001, 10**6)


class ReviewSettings(_Section):
    """Which frames are kept for people to correct, and the score below which their corrections are an anomaly."""

    tool: Tool = Field("labelme", description="labelme or labelImg")
    every_seconds: Number = _number(60, 0, 10**7)
    spot_check_hours: Number = _number(6, 0, 10**6)
    most_mb: Number = _number(1000, 0, 10**7)
    least_score: Number | None = _number(None, 0, 1)


class Settings(_Section):
    """All the settings of one monitor. ``read_settings`` makes them from a file."""

    bundle: Text = Field(description="a bundle's folder")
    sources: dict[Text, Text] = Field(min_length=1, repr=False, description="names, each with a folder, camera or URL")
    state: Text = Field("monitor_state", description="a folder")
    every_seconds: Number = _number(2, 0, 86_400)
    hours: Hours | None = Field(None, description="a span such as 07:00-22:00")
    window: WholeNumber = _whole_number(40, 16, 1000)
    history_frames: WholeNumber = _whole_number(1_000_000, 100, 10**9)
    host: Text = Field("127.0.0.1", description="an address of this machine")
    port: WholeNumber = _whole_number(9108, 0, 65_535)
    device: Text = Field("auto", description="auto, cpu or cuda")
    threads: WholeNumber | None = _whole_number(None, 1, 1024)
    alarm: AlarmSettings = AlarmSettings.model_validate({})
    review: ReviewSettings = ReviewSettings.model_validate({})

    _folder: Path = Path()

    @property
    def folder(self) -> Path:
        """The settings file's folder, where relative paths start and the alarm's command runs."""
        return self._folder

    def path(self, text: str) -> Path:
        """The absolute path that a setting's text stands for."""
        return absolute(self.folder / written_path(text))

    @property
    def bundle_folder(self) -> Path:
        """The watched folder, also where ``bundle`` names its ``bundle.json``."""
        path = self.path(self.bundle)
        return path.parent if path.name == MANIFEST else path

    @property
    def state_folder(self) -> Path:
        """The folder of the history, the frames for review and the copy of the running bundle."""
        return self.path(self.state)

    def source(self, name: str) -> Source:
        """The stream or the folder of the source ``name``. A folder may be away just now.

        Raises ``UserError`` for a file, and for an address that lacks its scheme.
        """
        text = self.sources[name]
        path = self.path(text)
        if os.path.isdir(path):  # Unlike Path's, it does not raise for a share that is down.
            return path
        if stream := stream_named(text):
            return stream
        if os.path.exists(path) or _BARE_URL.match(text):
            without_login = text.rpartition("@")[2]
            raise UserError(f"The source {name}, {without_login}, is no folder, camera number or URL.")
        return path

    def is_open(self, now: datetime.time) -> bool:
        """Whether this local time lies within ``hours``, which may span midnight."""
        if self.hours is None:
            return True
        start, end = self.hours
        if start < end:
            return start <= now < end
        return now >= start or now < end


def read_settings(location: str | Path) -> Settings:
    """The settings in a YAML file. Raises ``UserError`` with the file, the key and the cause, but never the value."""
    path = absolute(location)
    try:
        settings = Settings.model_validate(_read_yaml(path))
    except ValidationError as error:
        raise UserError(_explain(error, path)) from None
    settings._folder = path.parent
    return settings


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key. PyYAML lets it replace the first, which would drop a camera."""

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        earlier_keys = []
        for key, _ in node.value:
            if key.value in earlier_keys:
                problem = f"{_shown_key(key.value)} is there twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            earlier_keys.append(key.value)
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.load(read_limited(path, _MAX_FILE_MB), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a password.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _explain(error: ValidationError, path: Path) -> str:
    """One line about one of the mistakes that pydantic has found in the file at ``path``."""
    mistakes = error.errors()
    # A misspelt key comes first, since it is why a required one is missing.
    unknown_keys = [mistake for mistake in mistakes if mistake["type"] in ("extra_forbidden", "invalid_key")]
    location = (unknown_keys or mistakes)[0]["loc"]

    section: type[_Section] = Settings
    keys = []
    for key in map(_shown_key, location):
        keys.append(key)
        field = section.model_fields.get(key)
        if field is None:
            return f"{path}: {'.'.join(keys)} is not a setting.{did_you_mean(key, section.model_fields)}"
        if not isinstance(field.default, _Section):
            return f"{path}: {'.'.join(keys)} must be {field.description}."
        section = type(field.default)
    place = f"{path}: {'.'.join(keys)}" if keys else str(path)
    return f"{place} must hold settings, such as '{next(iter(section.model_fields))}: ...'."


def _shown_key(key: object) -> str:
    """A key, cut at its first colon, slash or equals sign. A lost space makes a URL with its password part of a key."""
    return re.sub(r"[:/=\n].*", "...", str(key), flags=re.DOTALL)
