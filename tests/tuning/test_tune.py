"""netbake tune, from end to end."""

import dataclasses
import os
import re
import signal

import pytest

import netbake
from netbake.autoschedule.records import format_records, read_records
from netbake.cli import main
from support import needs
from support.builds import wait_until
from support.tuning import add_model, assert_right, records_in, slow_start, start_tuning

# Each style of `slow_start` has its own number of lanes.
FAULTS = """
import os
from netbake import ir, te

@netbake.register_pass(0)
def go_wrong(function):
    extents = {loop.var.extent for loop in ir.walk(function.body) if isinstance(loop, ir.For)}
    if 11 in extents:
        os.abort()
    negate = ir.rewriter(lambda node: -node if isinstance(node, ir.Load) and node.tensor.name == "input" else None)
    return function.with_body(ir.rewrite_expressions(function.body, negate)) if 8 in extents else function
"""

WASTEFUL = """
import netbake

@netbake.default_schedule.register("cpu")
def wasteful(schedule, goal):
    *earlier, last = [block.output.name for block in schedule.function.blocks]
    if schedule.get(schedule.sample_choice("is wasteful", [True, False], decision=True)):
        innermost = schedule.get_loops(schedule.get_block(last))[-1]
        for name in reversed(earlier):
            schedule.compute_at(schedule.get_block(name), innermost)
"""


def tune(*flags):
    with pytest.raises(SystemExit) as caught:
        main(["tune", "net.yaml", "-o", "net.tuning", "--plugins=plugin.py", *flags])
    return caught.value.code


@pytest.mark.thorough
def test_ctrl_c_keeps_what_was_found_and_a_second_run_goes_on_from_it(project, capsys):
    spec, file = add_model(project, slow_start(pieces=500)), project.folder / "net.tuning"
    log = project.folder / "runs"
    runner = project.write("runner", f'#!/bin/sh\necho "$2" >> {log}\nexec "$@"\n')
    runner.chmod(0o755)
    process = start_tuning(
        project.folder, "--target=native", "--seconds=900", f"--runner={runner}", start_new_session=True
    )
    wait_until(lambda: process.poll() is not None or (log.exists() and "check\n" in log.read_text()))
    os.killpg(process.pid, signal.SIGINT)
    table, progress = process.communicate(timeout=300)
    assert process.returncode == 130 and "100%" in progress and "Traceback" not in progress
    assert re.search(r"Default, us +Tuned, us +Speed-up", table) and "(whole model)" in table
    first = records_in(file)
    assert first and all(record["decisions"]["style"] == "fast" and record["speed_up"] > 1 for record in first)

    # Other targets' records stay, and damaged lines go.
    ours = [*read_records(file, "").values()]
    foreign = dataclasses.replace(ours[0], target="c")
    file.write_text(format_records([*ours, foreign]) + "<<<<<<< HEAD\n")
    assert tune("--target=native", "--seconds=0") == 0
    assert "this record is damaged" in capsys.readouterr().err
    assert file.read_text() == format_records([*ours, foreign])
    assert_right(netbake.compile(spec, plugins=["plugin.py"], tuning=file))


@pytest.mark.thorough
@pytest.mark.parametrize(("styles", "records"), [(["fast"], 2), (["wrong"], 0)])
def test_a_ranged_model(project, capsys, styles, records):
    spec = add_model(project, slow_start(styles) + FAULTS)
    spec.write_text(spec.read_text().replace("[24, 48]", "[rows, 48]") + "dims: {rows: 20..40}")
    assert tune("--target=native") == 0
    assert ("its results differ from the evaluator's" in capsys.readouterr().out) == (not records)
    assert len(records_in(project.folder / "net.tuning")) == records
    assert_right(netbake.compile(spec, plugins=["plugin.py"], tuning="net.tuning"))


def test_a_crash_and_a_wrong_result_each_cost_one_candidate(project, capsys):
    add_model(project, slow_start(["crash", "wrong"]) + FAULTS)
    assert tune("--target=native") == 0
    output = capsys.readouterr().out
    for cause in ("the compiler's worker process crashed: Aborted", "its results differ from the evaluator's"):
        assert f"Failed: 2 candidates: {cause}" in output  # one for each kernel
    assert records_in(project.folder / "net.tuning") == []


@pytest.mark.thorough
def test_a_runner_measures_another_machine_with_the_other_byte_order(project, monkeypatch):
    monkeypatch.setenv("CC", needs.program("s390x-linux-gnu-gcc"))
    monkeypatch.setenv("LDFLAGS", "-static")
    # An emulator gains nothing from vectors, so here the slow style does its work many times over.
    add_model(project, WASTEFUL)
    project.write("net.yaml", "inputs:\n  x: {shape: [8, 32]}\nlayers:\n  - {op: softmax}")
    assert tune("--target=s390x", f"--runner={needs.program('qemu-s390x')}") == 0
    [record] = records_in(project.folder / "net.tuning")
    assert (record["target"], record["decisions"]) == (str(netbake.Target("s390x")), {"is wasteful": False})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seconds=-1"], "--seconds must be a number from 0 up"),
        (["--timeout=nan"], "--timeout must be above 0"),
        (["--target=s390x"], "there is no CPU that matches the target"),
        (["-o", "net.yaml"], "net.yaml: this is not a tuning file"),
        (["-o", "net.yaml/below"], "is not a writable folder"),
        (["-o", "."], "cannot read the tuning file"),
        (["--runner=./absent"], 'cannot run the runner "./absent"'),
    ],
)
def test_mistakes_are_reported_and_nothing_is_written(project, capsys, flags, message):
    text = add_model(project).read_text()
    assert tune(*flags) == 1
    assert message in capsys.readouterr().err
    assert (project.folder / "net.yaml").read_text() == text and not (project.folder / "net.tuning").exists()
