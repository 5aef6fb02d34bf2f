"""The error that the commands print without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something the user can put right. The message names the file, the cause and the way out."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, which suggests the nearest of ``known``, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    if not nearest:
        return ""
    return f" Did you mean {by_folded[nearest[0]]!r}?"
