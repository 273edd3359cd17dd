"""Runs the examples of docs/tracing.md."""

import json
import re
import shlex

import numpy as np
import pytest

from netbake.cli import main
from netbake.scopes import isolated
from support import hosted, programs
from support.needs import ROOT

PAGE = (ROOT / "docs" / "tracing.md").read_text("utf-8")
PYTHON = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NETBAKE_TRACE", raising=False)
    (tmp_path / "tiny.yaml").write_text(*blocks("yaml"))
    (tmp_path / "lanes.c").write_text(blocks("c")[1])


def test_every_example_is_run():
    assert (len(blocks("python")), len(blocks("c"))) == (len(PYTHON), 2)


@pytest.mark.parametrize(("code", "printed"), PYTHON, ids=range(len(PYTHON)))
def test_python(code, printed, capfd):
    with isolated():
        exec(code, {"__name__": "example"})
    assert capfd.readouterr().out == printed


def test_the_profiled_program(tmp_path):
    model = hosted.bake(tmp_path / "tiny.yaml", tmp_path, name="tiny", profile=True)
    assert programs.run_program(tmp_path / "main.c", blocks("c")[0], [model]).startswith("tiny: 100 runs\n")
    assert json.loads((tmp_path / "tiny.json").read_text())[-1]["name"] == "clip, total"


def test_the_command(capsys):
    np.savez("check.npz", x=[[[-1.0, 2, 3]]], total=[[[5.0]]])
    with pytest.raises(SystemExit) as ended:
        main(shlex.split(*blocks("sh"))[1:])
    assert ended.value.code == 0 and "The compiled model agrees with the evaluator" in capsys.readouterr().out
