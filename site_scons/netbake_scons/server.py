"""A client for a cache server that takes GET and PUT. After one failure it is left alone, so a build waits once."""

from __future__ import annotations

import base64
import contextlib
import math
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from netbake_scons.errors import RuleError

T = TypeVar("T")

# A bucket answers 403 for a miss, unless the reader may list it.
_MISSES = (403, 404, 410)


class Server:
    def __init__(self, url: str, token: str, timeout: float, is_read_only: bool, warn: Callable[[str], None]) -> None:
        try:
            parts = urllib.parse.urlsplit(url)
            is_fit = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not parts.query
        except (ValueError, AttributeError):
            is_fit = False
        if not is_fit:  # the url is not shown, since it may hold a password
            raise RuleError("the cache's url must have the form http://host/path or https://host/path")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise RuleError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if not (token := token.strip()).isascii() or not token.isprintable():
            raise RuleError("NETBAKE_CACHE_TOKEN has characters that an HTTP header cannot hold")
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{urllib.parse.quote(parts.path.rstrip('/'), safe='/%')}"
        basic = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        self._authorization = f"Bearer {token}" if token else f"Basic {basic}" if login else ""
        self._timeout, self._warn = timeout, warn
        self._is_used = {"GET": True, "PUT": not is_read_only}

    def get(self, name: str, read: Callable[[BinaryIO], T]) -> T | None:
        return self._request("GET", name, None, {}, read)

    def put(self, name: str, content: Path | bytes) -> bool:
        with contextlib.nullcontext(content) if isinstance(content, bytes) else content.open("rb") as body:
            size = len(content) if isinstance(content, bytes) else content.stat().st_size
            headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
            return bool(self._request("PUT", name, body, headers, lambda reply: True))

    def _request(
        self, method: str, name: str, body: Any, headers: dict[str, str], read: Callable[[BinaryIO], T]
    ) -> T | None:
        if not self._is_used[method]:
            return None
        # These take longer to load than a build with nothing to do takes to run.
        import http.client
        import urllib.request

        from netbake_scons.redirects import Redirects

        request = urllib.request.Request(f"{self._url}/{name}", body, headers, method=method)
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            with urllib.request.build_opener(Redirects).open(request, timeout=self._timeout) as reply:
                return read(reply)
        except urllib.error.HTTPError as error:
            error.close()
            if method == "PUT" and error.code == http.HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                self._warn(f"{self._url} refuses the largest files (HTTP {error.code})")
            elif method == "PUT" or error.code not in _MISSES:
                self._give_up(method, f"HTTP {error.code}")
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            # What a server sent is never shown, since it could echo the token.
            self._give_up(method, str(reason) if isinstance(reason, OSError) else "its reply is not HTTP")
        return None

    def _give_up(self, method: str, reason: str) -> None:
        if self._is_used[method]:
            self._is_used.update({method: False, "PUT": False})
            self._warn(
                f"cannot {'read from' if method == 'GET' else 'write to'} {self._url} ({reason}); going on without"
            )
