"""The registry in a C program: registry.c has the checks."""

from pathlib import Path

import pytest

from support import hosted, programs

SOURCE = Path(__file__).with_name("registry.c")


@pytest.mark.parametrize("sanitizer", hosted.SANITIZERS)
def test_entries_keys_overriding_and_threads(tmp_path, sanitizer):
    assert hosted.run(hosted.link(SOURCE, tmp_path, sanitizer=sanitizer)).stderr == ""


def test_it_needs_no_heap(tmp_path):
    linked = {name.partition("@")[0] for name in programs.symbols([hosted.link(SOURCE, tmp_path)])}
    assert "netbake_register_func" in linked
    assert linked.isdisjoint(["malloc", "calloc", "realloc", "strdup", "free"])
