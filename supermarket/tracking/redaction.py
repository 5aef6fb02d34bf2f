"""Taking passwords and tokens out of what is sent to MLflow. A user's config can hold them for its own hooks."""

import re

HIDDEN = "***"
_SECRET_NAME = r"(?:password|passwd|secret|token|(?:api|access|secret|private)[_-]?key|authorization)"
_QUOTED_SECRET = re.compile(rf"""({_SECRET_NAME}['"]?\s*[=:]\s*)(['"])(?:\\.|(?!\2)[^\\\n])*\2""", re.IGNORECASE)
_URL = re.compile(r"""://(?:[^\s"/][^\s"]*@)?(?P<host>[^\s'"/?\\]+)(?P<rest>[/?][^\s'"\\]*)?""")


def without_secrets(text: str) -> str:
    """``text`` with each URL cut down to its host, and without the quoted values of keys such as ``api_key``."""
    text = _URL.sub(lambda url: f"://{url['host']}/{HIDDEN}" if url["rest"] else f"://{url['host']}", text)
    return _QUOTED_SECRET.sub(rf"\1\2{HIDDEN}\2", text)


def shown_value(name: str, value: str) -> str:
    """The value of the parameter ``name``, as far as it may be sent."""
    return HIDDEN if re.search(rf"{_SECRET_NAME}$", name, re.IGNORECASE) else without_secrets(value)
