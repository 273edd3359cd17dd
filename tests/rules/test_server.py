"""The cache's client, against servers that answer in other ways than nginx does."""

import contextlib
import http.server
import threading

import pytest

from netbake_scons.redirects import is_same_server
from netbake_scons.server import Server


@contextlib.contextmanager
def serving(miss=404, redirect=None):
    """Gives its url and the logins that it saw. `redirect` is a status and a prefix, for the paths under /old."""
    files, logins = {}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            sent, content = self.rfile.read(int(self.headers["Content-Length"] or 0)), b""
            if self.path.startswith("/old"):
                self.send_response(redirect[0])
                self.send_header("Location", redirect[1] + self.path.removeprefix("/old"))
            elif self.command == "PUT":
                files[self.path] = sent
                self.send_response(201)
            else:
                content = files.get(self.path, b"")
                self.send_response(200 if self.path in files else miss)
            self.end_headers()
            self.wfile.write(content)

        do_PUT = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


def assert_stores(url, file):
    file.write_bytes(b"content" * 1000)
    warnings = []
    client = Server(url, "token", 60, False, warnings.append)
    assert client.get("cas/a", lambda reply: reply.read()) is None
    assert client.put("cas/a", file) and client.put("ac/b", b"entry")
    assert [client.get(name, lambda reply: reply.read()) for name in ("cas/a", "ac/b")] == [file.read_bytes(), b"entry"]
    assert warnings == []


def test_forbidden_may_be_a_miss(tmp_path):
    with serving(miss=403) as (url, _):
        assert_stores(url, tmp_path / "file")


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_credentials_follow_a_redirect_on_the_same_server(tmp_path, status):
    with serving(redirect=(status, "/new")) as (url, logins):
        assert_stores(f"{url}/old", tmp_path / "file")
    assert logins == ["Bearer token"] * 10


def test_credentials_do_not_follow_to_another_server(tmp_path):
    with serving() as (other, others_logins), serving(redirect=(307, other)) as (url, logins):
        assert_stores(f"{url}/old", tmp_path / "file")
    assert (logins, others_logins) == (["Bearer token"] * 5, [None] * 5)


def test_a_loop_of_redirects_costs_one_warning():
    warnings = []
    with serving(redirect=(307, "/old")) as (url, _):
        client = Server(f"{url}/old", "", 60, False, warnings.append)
        assert client.get("ac/a", bool) is client.get("ac/b", bool) is None
    assert len(warnings) == 1 and "HTTP 307" in warnings[0]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("http://a.test/x", "http://A.test:80/y", True),
        ("http://a.test/x", "https://a.test/x", True),
        ("https://a.test/x", "http://a.test/x", False),
        ("https://a.test/x", "https://b.a.test/x", False),
        ("https://a.test/x", "https://a.test@b.test/x", False),
        ("http://a.test:8080/x", "https://a.test/x", False),
    ],
)
def test_what_counts_as_the_same_server(old, new, is_same):
    assert is_same_server(old, new) == is_same
