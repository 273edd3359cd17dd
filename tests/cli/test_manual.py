"""The sessions in docs/cli.md and docs/cmake.md happen as they are written. An ellipsis stands for any text."""

import re
import shutil

import pytest

from netbake.cli import COMMANDS
from support import needs
from support.onnx_graphs import noise, parse
from support.sized_models import DECODER

MANUAL = "".join((needs.ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("cli.md", "cmake.md"))
SESSIONS = re.findall(r"```console\n(.*?)```", MANUAL, re.DOTALL)
CLASSIFIER = "net (float[batch, 8] x) => (scores) { logits = MatMul(x, w)\n scores = Softmax(logits) }"


@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: " ".join(session.split()[1:3]))
def test_session(project, shell, monkeypatch, session):
    needs.program("make")
    monkeypatch.setenv("LC_ALL", "C")
    if "netbake cache" in session:
        monkeypatch.setenv("NETBAKE_CACHE", "cache")
    monkeypatch.setenv("CFLAGS", "-O0")
    shutil.copytree(needs.ROOT / "models" / "digits", project.folder, dirs_exist_ok=True)
    project.write("classifier.onnx", parse(CLASSIFIER, w=noise(8, 4)).SerializeToString())
    project.write("decoder.onnx", DECODER.SerializeToString())
    project.write("Makefile", re.search(r"```make\n(.*?)```", MANUAL, re.DOTALL)[1])
    for exchange in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, expected = exchange.partition("\n")
        output = shell(command)
        assert re.fullmatch(".*".join(map(re.escape, expected.split("…"))), output, re.DOTALL), output


def test_the_cmake_lines_are_the_examples():
    example = (needs.ROOT / "examples" / "cmake" / "CMakeLists.txt").read_text()
    assert re.search(r"```cmake\n(.*?)```", MANUAL, re.DOTALL)[1] in example


def test_every_command_is_listed():
    listed = re.findall(r"^\| \[`netbake ([\w-]+)", MANUAL, re.MULTILINE)
    assert set(listed) == {command.__name__.replace("_", "-") for command in COMMANDS}
