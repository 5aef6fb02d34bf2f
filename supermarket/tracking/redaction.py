"""Taking passwords and tokens out of what is sent to MLflow. A user's config can hold them for its own hooks."""

import re

HIDDEN = "***"
_SECRET_NAME = r"(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key|authorization)"
# Such a name and its = or :, then a quoted value, in which a backslash escapes the next character.
_QUOTED_SECRET = re.compile(rf"""({_SECRET_NAME}['"]?\s*[=:]\s*)(['"])(?:\\.|(?!\2)[^\\\n])*\2""", re.IGNORECASE)
# From the :// on: a login, if any, then the host, then the path or query, if any.
_URL = re.compile(r"""://(?:[^\s"/][^\s"]*@)?(?P<host>[^\s'"/?\\]+)(?P<rest>[/?][^\s'"\\]*)?""")


def without_secrets(text: str) -> str:
    """``text`` with each URL cut down to its host, and without the quoted values of keys such as ``api_key``."""
    text = _URL.sub(_only_host, text)
    return _QUOTED_SECRET.sub(rf"\1\2{HIDDEN}\2", text)


def _only_host(url: re.Match[str]) -> str:
    path = f"/{HIDDEN}" if url["rest"] else ""
    return f"://{url['host']}{path}"


def shown_value(name: str, value: str) -> str:
    """The value of the parameter ``name``, as far as it may be sent."""
    return HIDDEN if re.search(rf"{_SECRET_NAME}$", name, re.IGNORECASE) else without_secrets(value)
