"""The examples of docs/tuning.md work. An ellipsis stands for any text."""

import random
import re
import shlex
import shutil

import pytest

from netbake.cli import main
from netbake.driver.plugins import plugged_in
from netbake.tuning.space import Space
from support import needs
from support.tuning import add_model, problems_of

MANUAL = (needs.ROOT / "docs" / "tuning.md").read_text(encoding="utf-8")


def test_the_session(project, capsys):
    shutil.copytree(needs.ROOT / "models" / "digits", project.folder, dirs_exist_ok=True)
    for exchange in re.split(r"^\$ netbake ", re.search(r"```console\n(.*?)```", MANUAL, re.DOTALL)[1], flags=re.M)[1:]:
        command, _, expected = exchange.partition("\n")
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(command))
        output, errors = capsys.readouterr()
        assert re.fullmatch(".*".join(map(re.escape, expected.split("…"))), errors + output, re.DOTALL)


def test_the_plugin(project):
    project.write("wide.py", re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    problem = problems_of(add_model(project), "aarch64")[0]
    with plugged_in(["wide.py"], project.locate):
        space = Space(problem, random.Random(0))
        assert [algorithm.name for algorithm in space.algorithms] == ["direct", "wide"]
        assert space.mutation(space.candidate(space.algorithms[1], {}), 1)["output.lanes"] in (32, 64)
