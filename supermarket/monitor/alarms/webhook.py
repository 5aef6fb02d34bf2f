"""Posting an alarm to a URL."""

import base64
import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

# Before each of the tries.
_WAITS_S = (0, 1, 4)
_TIMEOUT_S = 10


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """Follow none. urllib would do so with a GET, which drops the alarm and takes the login along."""


def post(url: str, alarm: Mapping[str, Any]) -> str | None:
    """Post ``alarm`` as JSON, in up to three tries.

    Returns ``None`` once it is accepted, or else why it failed. That text leaves out the URL, which is often a secret.
    """
    fault = None
    for wait in _WAITS_S:
        time.sleep(wait)
        try:
            urllib.request.build_opener(_NoRedirects).open(_request(url, alarm), timeout=_TIMEOUT_S).close()
        except urllib.error.HTTPError as error:
            fault = f"it answers with status {error.code}"
        except OSError as error:
            fault = str(error)
        except (http.client.HTTPException, ValueError) as error:
            fault = type(error).__name__
        else:
            return None
    return fault


def _request(url: str, alarm: Mapping[str, Any]) -> urllib.request.Request:
    """The POST. A login in the URL moves into a header, since urllib would take it for part of the host's name."""
    parts = urlsplit(url)
    headers = {"Content-Type": "application/json"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        user, _, password = login.partition(":")
        headers["Authorization"] = "Basic " + base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return urllib.request.Request(parts._replace(netloc=host).geturl(), json.dumps(alarm).encode(), headers)
