"""Follows a cache server's redirects. urllib alone would follow no PUT, and would drop the credentials."""

from __future__ import annotations

import http
import urllib.parse
import urllib.request
from typing import Any

_PORTS = {"http": 80, "https": 443}


class Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, old: urllib.request.Request, reply: Any, code: int, message: str, headers: Any, url: str
    ) -> urllib.request.Request | None:
        if urllib.parse.urlsplit(url).scheme not in _PORTS:
            return None
        if code == http.HTTPStatus.SEE_OTHER:
            new = urllib.request.Request(url)
        else:
            body: Any = old.data
            if hasattr(body, "seek"):
                body.seek(0)
            new = urllib.request.Request(url, body, old.headers, method=old.get_method())
        if (login := old.get_header("Authorization")) and is_same_server(old.full_url, url):
            new.add_unredirected_header("Authorization", login)
        return new


def is_same_server(old: str, new: str) -> bool:
    """Another port may be another owner's, but for a move from plain HTTP to HTTPS."""
    before, after = map(urllib.parse.urlsplit, (old, new))
    doors = [(parts.scheme, parts.port or _PORTS[parts.scheme]) for parts in (before, after)]
    return before.hostname == after.hostname and (doors[0] == doors[1] or doors == [*_PORTS.items()])
