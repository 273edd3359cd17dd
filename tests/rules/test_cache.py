"""Caches, in a folder and on a real server."""

import socket

import pytest

from support.builds import BINARY, LIBRARY, TOKEN, VERSIONS, Build, answer, free_port, nginx, weights

CACHED = """\
options = dict(read_only="ro" in ARGUMENTS, timeout=float(ARGUMENTS.get("wait", 60)))
netbake.cache(env, ARGUMENTS["folder"], ARGUMENTS.get("url"), **options)
"""


@pytest.fixture
def clone(tmp_path):
    """Makes a fresh checkout, each at a path of another depth."""
    paths = (tmp_path.joinpath(*["deeper"] * depth, "clone") for depth in range(9))
    return lambda rules, version="newest": Build(next(paths), version).add_model().declare(rules)


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("call", ["env.CacheDir({!r})", "netbake.cache(env, {!r})"])
def test_a_fresh_clone_with_a_warm_cache_runs_no_step(clone, tmp_path, call, version):
    rules = BINARY + LIBRARY + call.format(str(tmp_path / "cache"))
    clone(rules, version).scons("-j2")
    second = clone(rules, version)
    second.scons("-n")
    assert [line for line in second.scons("-j2").commands if not line.startswith("Retrieved")] == []
    second.assert_prints(answer(weights()))
    assert second.scons().commands == []

    second.write("net.safetensors", weights(2))
    assert second.scons().steps == {"import": 1, "params": 1}
    second.assert_prints(answer(weights(2)))


@pytest.mark.thorough
def test_damaged_entries_are_passed_over_and_mended(clone, tmp_path):
    folder, rules = tmp_path / "cache", CACHED + BINARY + LIBRARY
    clone(rules).scons(f"folder={folder}")
    for number, path in enumerate(entries(folder / "cas")):
        content = path.read_bytes()
        path.write_bytes([content[:-1], bytes(len(content)), b""][number % 3])
    first, second, *_ = entries(folder / "ac")
    first.write_bytes(second.read_bytes())

    build = clone(rules)
    assert "netbake: warning: cache: the entry for" in build.scons(f"folder={folder}").text
    build.assert_prints(answer(weights()))
    result = clone(rules).scons(f"folder={folder}")
    assert result.steps == {} and "warning" not in result.text

    build.write("a file", "")
    build.write("net.safetensors", weights(2))
    assert build.scons("folder=a file/cache").text.count("warning: cache: cannot write") == 1


@pytest.mark.thorough
def test_a_team_shares_a_server(clone, tmp_path):
    stored, rules = tmp_path / "server/files/private", CACHED + LIBRARY
    with nginx(tmp_path / "server") as url:
        options, login = ["folder=.cache", f"url={url}/private/"], {"NETBAKE_CACHE_TOKEN": TOKEN}
        text = clone(rules).scons(*options, "--cache-debug=-", NETBAKE_CACHE_TOKEN="wrong-word").text
        assert text.count("warning") == 1 and "HTTP 401" in text and "wrong-word" not in text
        clone(rules).scons(*options, "ro=1", **login)
        assert not stored.exists()

        writer = clone(rules)
        assert TOKEN not in writer.scons("-j2", *options, "--cache-debug=-", **login).text
        assert not any(TOKEN.encode() in path.read_bytes() for path in entries(writer.folder))
        assert sorted(path.name for path in stored.iterdir()) == ["ac", "cas"]
        reader = clone(rules)
        assert reader.scons("-j2", *options, "ro=1", **login).steps == {}

        archive = (writer.folder / "libnet.a").read_bytes()
        [blob] = [path for path in entries(stored / "cas") if path.read_bytes() == archive]
        blob.write_bytes(archive[::-1])
        last = clone(rules)
        assert 'the server\'s entry for "libnet.a" is damaged' in last.scons(*options, **login).text
        assert (last.folder / "libnet.a").read_bytes() == blob.read_bytes() == archive

    reader.scons("-c", *options)  # what came from the server was kept in the folder
    assert reader.scons(*options).steps == {}


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_server_that_is_down_or_silent_costs_one_warning(clone, is_listening):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if is_listening else free_port()
        build = clone(CACHED + LIBRARY)
        result = build.scons("-j2", "folder=.cache", f"url=http://me:secret@127.0.0.1:{port}", "wait=0.2")
    assert result.text.count("warning") == 1 and "secret" not in result.text
    assert result.steps["codegen"] == 2 and (build.folder / "libnet.a").exists()
