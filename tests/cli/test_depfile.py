"""Depfiles, as real Make and Ninja read them."""

import os
import string
import subprocess
from pathlib import Path

import pytest

from netbake import NetbakeError
from netbake.cli.depfile import make_rules
from support import needs
from support.specs import random_weights

MAKEFILE = "out.a:\n\t@echo stale\n-include out.d\n"
NINJA = "rule r\n  command = echo stale && touch out.a\n  depfile = out.d\nbuild out.a: r\n"
REFUSED = ";|'\"`&*?^<>\t\n\r"
WRITTEN = sorted({*string.punctuation, " ", "é"} - {*REFUSED, "/"})


def is_stale(tool):
    done = subprocess.run([needs.program(tool), *["-n"] * (tool == "ninja"), "out.a"], capture_output=True, text=True)
    assert done.returncode == 0 and "ninja" not in done.stderr, done.stderr
    return "stale" in done.stdout


def verdicts():
    return [is_stale("make"), is_stale("ninja")]


def assert_followed(project, names):
    for name in names:
        project.write(name, "")
        os.utime(name, (1e9, 1e9))
    Path("out.d").write_text(make_rules(Path("out.a"), [*map(Path, names)]))
    project.write("Makefile", MAKEFILE), project.write("build.ninja", NINJA)
    subprocess.run([needs.program("ninja")], check=True, capture_output=True)
    assert verdicts() == [False, False]
    for name in names:
        os.utime(name, (4e9, 4e9))
        assert is_stale("ninja") and is_stale("make"), name
        os.utime(name, (1e9, 1e9))


@pytest.mark.parametrize("character", WRITTEN)
def test_both_tools_follow_a_name_with(project, character):
    assert_followed(project, [f"lr{character}0.1/net.yaml", f"lr{character}0.1/w{character}x.npz"])


@pytest.mark.parametrize("name", ["a[1]/w.npz", "a (1)/w (2).npz", "~/w.npz", "a:/w", "=w", "a+=b", "a:=b", "a = b"])
def test_both_tools_follow(project, name):
    assert_followed(project, [name, "other"])


@pytest.mark.parametrize("name", [*(f"a{character}b" for character in REFUSED), "a(b)", "a\\ b", "a\\", "a:", "w[1]"])
def test_what_either_would_misread_is_refused(project, name):
    project.write("w1", "")
    with pytest.raises(NetbakeError, match=r"a depfile cannot name .* Make or Ninja would misread"):
        make_rules(Path("out.a"), [Path(name)])


@pytest.mark.parametrize("folder", ["lr=0.1", "50%", "a&b"])
def test_a_target_that_make_would_misread_is_refused(folder):
    with pytest.raises(NetbakeError, match="a depfile cannot name"):
        make_rules(Path(folder, "out.a"), [Path("net.yaml")])


def test_trouble_above_the_working_directory_is_avoided(project, monkeypatch):
    project.write("R&D/net.yaml", "")
    monkeypatch.chdir("R&D")
    assert make_rules(Path("out.a"), [Path("net.yaml").absolute()]) == "out.a: \\\n  net.yaml\n\nnet.yaml:\n"


def test_new_weights_under_a_folder_with_an_equals_sign_rebuild(project, netbake, shell, monkeypatch):
    needs.program("make"), monkeypatch.setenv("CFLAGS", "-O0")
    spec = "weights: w.npz\ninputs: {x: {shape: [1, 4]}}\nlayers: [{name: y, op: linear, features: 3, bias: false}]\n"
    project.write("lr=0.1/net.yaml", spec), project.write("lr=0.1/w.npz", random_weights({"y.weight": (3, 4)}))
    assert netbake("compile", "lr=0.1/net.yaml", "--target=x86-64", "-o", ".", "--depfile", "out.d").status == 0
    project.write("Makefile", MAKEFILE.replace("out.a", "libnet.a"))
    assert "stale" not in shell("make")
    os.utime("lr=0.1/w.npz", (4e9, 4e9))
    assert "stale" in shell("make")
