"""examples/rust"""

import re

import pytest

from netbake.runtime_files import runtime_folder
from support import needs
from support.examples import MIRRORED, SEVEN, copy_example, mirror_weights


@pytest.mark.thorough
def test_the_example_follows_its_weights(project, shell, monkeypatch):
    needs.program("cargo")
    monkeypatch.setenv("CFLAGS", "-O0")
    example = copy_example("rust", project.folder / "my copy")
    # A name that the depfile must escape.
    (project.folder / "my copy/models").rename(project.folder / "my copy/#1 $models")
    (project.folder / "my copy/models").symlink_to("#1 $models")
    (example / "build.rs").write_text((example / "build.rs").read_text().replace("/models/", "/#1 $models/"))

    run = f"cd '{example}' && cargo run --offline"
    assert SEVEN in (first := shell(run))
    assert "warning" not in first
    assert "Compiling" not in shell(run)
    mirror_weights(project, "my copy")
    assert MIRRORED in shell(run)


def test_the_examples_context_has_the_members_of_the_headers():
    header = (runtime_folder() / "include" / "netbake.h").read_text()
    members = re.findall(r"(\w+) NETBAKE_ZERO_;", re.search(r"struct netbake_context \{(.*?)\}", header, re.DOTALL)[1])
    wrapper = (needs.ROOT / "examples/rust/src/digits.rs").read_text()
    assert re.findall(r"(\w+):", re.search(r"struct Context \{(.*?)\}", wrapper, re.DOTALL)[1]) == members
