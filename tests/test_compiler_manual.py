"""Runs the pages on schedules, lowering and plugins. A block that starts with a file's name is written to that file."""

import re

import pytest

from netbake.scopes import isolated
from support.needs import ROOT


@pytest.mark.parametrize("page", ["tutorial", "schedules", "lowering", "generic-functions", "plugins"])
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
    with isolated():
        for language, text in blocks:
            if file := re.match(r"# (\S+\.\w+)\n", text):
                (tmp_path / file[1]).write_text(text)
            elif language == "python":
                exec(text, names)
            else:
                assert capsys.readouterr().out.strip() == text.strip()
    assert "netbake" in names
