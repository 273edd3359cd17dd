"""trace= and profile=True in a C program: traced.c has the other half."""

import json
from pathlib import Path

import pytest

from support import hosted, needs, programs
from support.specs import Project

SOURCE = Path(__file__).with_name("traced.c")
SPEC = """
inputs:
  x: {shape: [rows, columns]}
layers:
  - {name: 'a "b"', op: relu}
  - {name: y, op: onnx.ReduceSum}
"""
LINES = [f'a "b"[{n // 3}][{n % 3}] = {value}' for n, value in enumerate(["0", "0", "0", "0.5", "1", "1.5"])]


def compile_model(folder, sanitizer=None, rows=2, columns=3, **attributes):
    spec = Project(folder).write("net.yaml", SPEC)
    return hosted.bake(spec, folder, sanitizer, dims={"rows": rows, "columns": columns}, **attributes)


def build(folder, sanitizer=None, **attributes):
    model = compile_model(folder, sanitizer, trace=["a*"], profile=True, **attributes)
    return hosted.link(SOURCE, folder, [model], sanitizer)


@pytest.fixture(scope="module", params=[None, *hosted.SANITIZERS])
def program(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("traced"), request.param)


def test_the_default_action_prints_where_the_variable_says(program, tmp_path):
    def printed(**variables):
        done = hosted.run(program, "once", NETBAKE_PROFILE="off", **variables)
        return done.stdout.splitlines(), done.stderr.splitlines()

    (path := tmp_path / "values.txt").write_text("stale\n")
    assert printed() == (LINES, [])
    assert printed(NETBAKE_TRACE="stderr") == ([], LINES)
    assert printed(NETBAKE_TRACE="off") == printed(NETBAKE_TRACE="0") == printed(NETBAKE_TRACE=str(path)) == ([], [])
    assert path.read_text().splitlines() == LINES


def test_a_file_that_cannot_be_written_fails_the_run(program, tmp_path):
    assert "cannot be written" in hosted.run(program, "unwritable", NETBAKE_TRACE=str(tmp_path)).stderr


def test_overlapping_runs_lose_and_mix_no_line(program, tmp_path):
    assert hosted.run(program, "overlap", NETBAKE_TRACE=str(tmp_path / "values.txt")).stderr == ""
    assert sorted((tmp_path / "values.txt").read_text().splitlines()) == sorted(LINES * 4)


def test_a_program_can_replace_the_default_action(program):
    assert hosted.run(program, "count").stdout == ""


@pytest.mark.parametrize("target", ["native", "c -keys=cpu"])
def test_a_million_elements_are_traced_on_a_small_stack(tmp_path, target):
    program = build(tmp_path, rows=1024, columns=1024, target=target)
    assert hosted.run(program, "count", NETBAKE_PROFILE="off").stderr == ""


@pytest.mark.parametrize("name", ["armhf", "s390x"])
def test_tagged_values_suit_other_word_sizes_and_byte_orders(tmp_path, name):
    machine, spec = programs.EMULATED[name], Project(tmp_path).write("net.yaml", SPEC)
    model = programs.bake(spec, tmp_path, machine=machine, dims={"rows": 2, "columns": 3}, trace=["a*"], profile=True)
    program = programs.link(tmp_path / "traced.c", SOURCE.read_text(), [model], machine, [f"-I{SOURCE.parent}"])
    done = hosted.run(needs.program(machine.emulator[0]), program, "once")
    assert done.stdout.splitlines() == LINES and done.stderr.startswith("net: 1 runs\n")


def test_a_program_reads_its_profile(program, tmp_path):
    done = hosted.run(program, "report", cwd=tmp_path, NETBAKE_TRACE="off")
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "net: 2 runs",
        "call      mean us     least us  share  layers",
        '   0         1.00         1.00  33.3%  a "b"',
        '   1         1.00         1.00  33.3%  a "b"',
        "   2         1.00         1.00  33.3%  y",
        " all         3.00",
    ]
    events = [event for event in json.loads((tmp_path / "trace.json").read_text()) if event["ph"] == "X"]
    assert [(e["name"], e["ts"], e["dur"]) for e in events] == [('a "b"', 8, 1), ('a "b"', 10, 1), ("y", 12, 1)]
    assert {event["args"]["kernel"] for event in events} <= programs.symbols([program]).keys()


def test_a_profile_that_nobody_read_is_reported_at_exit(program, tmp_path):
    def report(**variables):
        return hosted.run(program, "once", cwd=tmp_path, NETBAKE_TRACE="off", **variables).stderr

    assert report().startswith("net: 1 runs\n")
    assert report(NETBAKE_PROFILE="times.txt") == report(NETBAKE_PROFILE="times.json") == ""
    assert (tmp_path / "times.txt").read_text().startswith("net: 1 runs\n")
    assert json.loads((tmp_path / "times.json").read_text())[-1]["name"] == "y"
    assert "cannot write" in report(NETBAKE_PROFILE="no/such/folder")


@pytest.mark.parametrize("target", ["native", "c -keys=cpu"])
def test_profiling_changes_only_the_entry_and_a_plain_model_has_neither(tmp_path, target):
    plain, profiled = (compile_model(tmp_path / str(on), target=target, profile=on) for on in (False, True))
    pairs = zip(plain.objects, profiled.objects, strict=True)
    assert [a.name for a, b in pairs if a.read_bytes() != b.read_bytes()] == ["entry.o"]
    for path in [*plain.objects, plain.header]:
        assert not [word for word in (b"trace", b"profile", b'a "b"') if word in path.read_bytes()]
