"""Class names, which are matched by their text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from supermarket.errors import UserError


@lru_cache(maxsize=2**14)
def clean_name(text: str) -> str:
    """A class name in a normal form, so that names that look the same are equal.

    Control codes and runs of any white space become one space, zero-width spaces go, and accents are composed (NFC).
    """
    visible = "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)
    return " ".join(unicodedata.normalize("NFC", visible.replace("\u200b", "").replace("\ufeff", "")).split())


def name_from_id(class_id: object) -> str:
    """The name of a class that its dataset leaves blank."""
    return f"class_{class_id}"


def class_list(names: Iterable[str], where: object) -> tuple[str, ...]:
    """The cleaned ``names``. Raises a ``UserError`` that names ``where`` for none, a blank one or a repeated one."""
    cleaned = tuple(map(clean_name, names))
    if not cleaned or not all(cleaned):
        raise UserError(f"{where} needs a name for each class, and at least one class.")
    name, uses = Counter(cleaned).most_common(1)[0]
    if uses > 1:
        raise UserError(f"{where} lists {name!r} {uses} times. Give each class its own name.")
    return cleaned
