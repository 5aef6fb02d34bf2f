"""Naming a stream by its URL without showing a secret.

Cameras take passwords and tokens anywhere in a URL and under any name, so only what is known to be harmless is shown.
"""

import hashlib
import re
from functools import cache

_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d+)?")
# The words of common cameras' and relays' paths.
_WORDS = (
    "api av avc axis bin cam camera cgi ch channel channels flv h264 h265 hevc image index isapi jpeg jpg live m3u8 "
    "main media mjpeg mjpg mp4 onvif picture preview profile realmonitor sdp snapshot stream streaming sub subtype "
    "unicast video"
)
_PLAIN_PART = re.compile(rf"[/?&;](?:{'|'.join(_WORDS.split())}|\d{{1,3}}(?!\d)|[_.=-]){{0,8}}", re.IGNORECASE)
_PART_START = re.compile(r"(?=[/?&;#])")


@cache
def shown_address(address: str) -> str:
    """A URL's part after ``://``, with no login, and cut off at the first part of its path that may be a secret.

    What is cut off gives way to ``***`` and a fingerprint, so that each camera has one name of its own.
    """
    authority, *parts = _PART_START.split(address)
    host = authority.rpartition("@")[2]
    path = "".join(parts)
    # People type passwords with any character unescaped, so before a later @ even the host may be part of one.
    if "@" in path or not _HOST.fullmatch(host):
        return f"***{_fingerprint(address)}"
    shown = host
    for part in parts:
        if not _PLAIN_PART.fullmatch(part):
            return f"{shown}{part[0]}***{_fingerprint(host + path)}"
        shown += part
    return shown


def _fingerprint(text: str) -> str:
    # A slow hash, so that passwords cannot cheaply be tried against it.
    encoded = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", encoded, b"supermarket", 100_000).hex()[:8]
