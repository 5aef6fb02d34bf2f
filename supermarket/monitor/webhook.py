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

_WAITS_S, _TIMEOUT_S = (0, 1, 4), 10


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """urllib would follow with a GET, which drops the alarm, looks like success and takes the login along."""


def post(url: str, alarm: Mapping[str, Any]) -> str | None:
    """Post ``alarm`` as JSON, in up to three tries. Returns why that failed, without the URL: it is often a secret."""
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
    """urllib takes a login for part of the host's name, so it moves into a header."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        user, _, password = login.partition(":")
        headers["Authorization"] = "Basic " + base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return urllib.request.Request(parts._replace(netloc=host).geturl(), json.dumps(alarm).encode(), headers)
