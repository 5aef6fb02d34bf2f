"""The lists of tasks, box decoders and back ends, to which other packages can add."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from supermarket.errors import UserError, did_you_mean

Member = TypeVar("Member")


class PluginRegistry(Generic[Member]):
    """Classes by their ``name``. mmengine's ``Registry`` is not used, because a store's device has no mmengine.

    ``kind`` is what a member is called in messages. ``built_in`` maps names to ``"module:Class"``, which is imported
    when it is first asked for. So is a member that an installed package lists under the entry point ``group``.
    """

    def __init__(self, kind: str, group: str, built_in: Mapping[str, str]) -> None:
        self.kind = kind
        self.group = group
        self._members: dict[str, str | type[Member]] = dict(built_in)

    def register(self, member: type[Member]) -> type[Member]:
        """Add a class under its ``name`` and return it, as a decorator does. A name that is taken is refused."""
        name = member.name  # type: ignore[attr-defined]
        # A notebook defines the same class again each time that its cell runs.
        if name in self._members and _path_of(self._members[name]) != _path_of(member):
            raise UserError(f"The {self.kind} {name!r} is already registered, as {_path_of(self._members[name])}.")
        self._members[name] = member
        return member

    def get(self, name: str) -> type[Member]:
        """Return the class of this name. Raises a ``UserError`` that lists the known names if there is none."""
        if name not in self._members:
            self._add_entry_points()
        if name not in self._members:
            raise UserError(
                f"The {self.kind} must be one of {', '.join(self._members)}, not {name!r}."
                f"{did_you_mean(str(name), self._members)} Another one needs its package, or a newer supermarket."
            )
        return imported(self._members[name])

    def __iter__(self) -> Iterator[str]:
        """The names, built-in ones first. Installed packages are searched only by a caller that goes on past them."""
        known = list(self._members)
        yield from known
        self._add_entry_points()
        yield from [name for name in self._members if name not in known]

    def _add_entry_points(self) -> None:
        from importlib.metadata import entry_points  # Slow to import.

        for entry_point in entry_points(group=self.group):
            self._members.setdefault(entry_point.name, entry_point.value)


def imported(reference: str | type) -> Any:
    """Return a class or function that is given as itself or as ``"module:name"``."""
    return resolve_name(reference) if isinstance(reference, str) else reference


def _path_of(reference: str | type) -> str:
    return reference if isinstance(reference, str) else f"{reference.__module__}:{reference.__qualname__}"
