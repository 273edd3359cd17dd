"""Tuning files, as builds read them."""

import dataclasses
import json
import platform
import random
import subprocess
import warnings
from pathlib import Path

import pytest

import netbake
from netbake.autoschedule.records import format_records, read_records
from netbake.driver.plugins import plugged_in
from netbake.plan.scheduling import solve
from netbake.tuning.space import Space
from support import needs
from support.specs import assert_close, noise, random_weights
from support.tuning import SPEC, WEIGHTS, add_model, assert_right, kernels, problems_of

pytestmark = pytest.mark.filterwarnings("error::netbake.NetbakeWarning")
VERSION_1 = Path(__file__).with_name("version_1.tuning")


def record_for(problem, tile, block="output"):
    """With one of the rivals of the default's tile. The last few lie along other loops, and so pack in another way."""
    space = Space(problem, random.Random(0))
    default = space.candidate(space.algorithms[0], {})
    tiles = next(step for step, name in default.names.items() if name == f"{block}.tile").attributes["candidates"]
    return space.candidate(space.algorithms[0], {f"{block}.tile": tiles[tile]}).as_record()


@pytest.fixture
def tuned(project):
    spec = add_model(project)
    records = [record_for(problem, tile=3) for problem in problems_of(spec)]
    return spec, project.write("net.tuning", format_records(records)), records


def test_a_build_replays_the_records_and_leaves_the_file_alone(tuned):
    spec, file, records = tuned
    before = file.stat()
    assert [kernel["trace"] for kernel in kernels(spec, tuning=file)] == [record.trace for record in records]
    assert all(kernel["trace"] != record.trace for kernel, record in zip(kernels(spec), records, strict=True))
    assert_right(netbake.compile(spec, tuning=file))
    assert (file.stat().st_mtime_ns, file.stat().st_ino) == (before.st_mtime_ns, before.st_ino)


def test_a_version_1_file_is_still_read_and_written(project):
    """If this fails, users' files have stopped working. Do not change the file."""
    records = read_records(VERSION_1, "pinned")
    assert format_records(records.values()) == VERSION_1.read_text()
    built = kernels(add_model(project), target="aarch64", tuning=VERSION_1)
    assert sorted(kernel["trace"] for kernel in built) == sorted(record.trace for record in records.values())


def test_records_outlive_retraining_and_renaming(project, tuned):
    _, file, records = tuned
    project.write("net.npz", {"b.weight": WEIGHTS["a.weight"] * 2, "y.weight": -WEIGHTS["y.weight"]})
    renamed = project.write("other.yaml", SPEC.replace("name: a", "name: b").replace("x:", "features:"))
    assert [kernel["trace"] for kernel in kernels(renamed, tuning=file)] == [record.trace for record in records]


@pytest.mark.parametrize("other", [{"target": "riscv64"}, {"threads": 2}, {"optimize": "size"}])
def test_records_for_another_target_are_ignored_in_silence(tuned, other):
    spec, file, _ = tuned
    assert kernels(spec, tuning=file, **other) == kernels(spec, **other)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"inputs": ["output"]', '"inputs": ["gone"]'),
        ('"kind": "split"', '"kind": "shatter"'),
        ('"factors": [null, ', '"factors": [0, '),
        ('"trace": {"version": 1', '"trace": {"version": 9'),
    ],
)
def test_when_a_trace_no_longer_applies_the_rule_runs_under_its_decisions(tuned, old, new):
    spec, file, records = tuned
    file.write_text(text := file.read_text().replace(old, new))
    assert new in text
    assert [kernel["trace"] for kernel in kernels(spec, tuning=file)] == [record.trace for record in records]

    file.write_text(text.replace('{"output.tile": "', '{"output.tile": "no ', 1))
    with pytest.warns(netbake.NetbakeWarning, match="net.tuning:3: the record for gemm is stale") as caught:
        built = kernels(spec, tuning=file)
    assert len(caught) == 1
    assert sum(kernel in kernels(spec) for kernel in built) == 1


PRODUCT = """
import netbake
from netbake import te

@netbake.operator("my.Product")
def product(x):
    {k} = te.reduce_axis(48, name="{k}")
    {y} = te.compute((24, 24), lambda {i}, {j}: te.sum(x[{i}, {k}] * x[{j}, {k}], {k}), name="{y}")
    return {y} - {y}.{fold}(1, keepdims=True)
"""


@pytest.mark.parametrize("is_trace_whole", [True, False])
def test_a_record_outlives_the_names_inside_an_operator_but_not_its_formula(project, is_trace_whole):
    spec = project.write("net.yaml", "inputs: {x: {shape: [24, 48]}}\nlayers: [{op: my.Product}]")
    project.write("ops.py", PRODUCT.format(i="i", j="j", k="k", y="gram", fold="max"))
    with plugged_in(["ops.py"], Path):
        [problem] = problems_of(spec)
    record = dataclasses.replace(
        record_for(problem, 3, "gram"), models=[f"net(float32[24, 48]) on {problem.target.cpu}"]
    )
    text = format_records([record])
    file = project.write("net.tuning", text if is_trace_whole else text.replace('"split"', '"shatter"'))

    project.write("ops.py", PRODUCT.format(i="row", j="column", k="depth", y="pairs", fold="max"))
    assert [kernel["trace"] for kernel in kernels(spec, tuning=file, plugins=["ops.py"])] == [record.trace]
    x = noise(24, 48)
    [y] = netbake.compile(spec, tuning=file, plugins=["ops.py"]).run({"x": x}).values()
    assert_close(y, x @ x.T - (x @ x.T).max(1, keepdims=True))

    project.write("ops.py", PRODUCT.format(i="i", j="j", k="k", y="gram", fold="min"))
    with pytest.warns(
        netbake.NetbakeWarning, match="net.tuning:3: the record for product fits no kernel of this model"
    ):
        kernels(spec, tuning=file, plugins=["ops.py"])
    assert kernels(spec, tuning=file, plugins=["ops.py"], name="other") == kernels(spec, plugins=["ops.py"])


def test_a_record_outlives_the_list_of_features_that_llvm_gives_its_cpu(tuned):
    spec, file, records = tuned
    file.write_text(file.read_text().replace("-mattr=", "-mattr=-feature-of-long-ago,"))
    assert [kernel["trace"] for kernel in kernels(spec, tuning=file)] == [record.trace for record in records]


def test_the_form_of_a_kernel_stays_the_same(project):
    """If this fails, users' records have stopped being found. Do not change the digests."""
    assert [problem.keys[0].digest for problem in problems_of(add_model(project), "aarch64")] == [
        "80efeaf7aca4d6e5",
        "47d693d60c0d7928",
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"algorithm": "direct"', '"algorithm": "winograd4"', 'is stale .*no algorithm "winograd4"'),
        ('"names": ["input", "weight"', '"names": ["input", "input"', "is stale .*the same name"),
        ('"names": ["input"', '"names": [7', "is damaged"),
        ('"threads": 1', '"threads": "one"', "is damaged"),
        ('"trace": ', '"trace": <<<<<<< ', "is damaged"),
    ],
)
def test_a_bad_record_gives_a_warning_and_the_default_for_that_kernel_alone(tuned, old, new, cause):
    spec, file, records = tuned
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.warns(netbake.NetbakeWarning, match=f"net.tuning:3: th.* {cause}") as caught:
        built = kernels(spec, tuning=file)
    assert len(caught) == 1
    are_tuned = [kernel["trace"] == record.trace for kernel, record in zip(built, records, strict=True)]
    assert sorted(are_tuned) == [False, True]
    assert built[are_tuned.index(False)] in kernels(spec)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"\xff\x00 binary", "not a tuning file"),
        (b'{"format": "netbake tuning", "version": 2}', "has version 2"),
    ],
)
def test_a_file_that_cannot_be_used_gives_a_warning_and_the_defaults(project, content, cause):
    spec = add_model(project)
    if content is not None:
        project.write("net.tuning", content)
    with pytest.warns(netbake.NetbakeWarning, match=cause):
        assert kernels(spec, tuning="net.tuning") == kernels(spec)
    assert Path("net.tuning").exists() == (content is not None)


def test_no_damage_to_a_trace_fails_a_build(project):
    problem, chance = problems_of(add_model(project))[0], random.Random(0)
    record = record_for(problem, tile=3)
    junk = [None, -1, 0, 2**70, 1.5, True, "", "weight", [], [[]], {"handle": "b0"}, {"handle": "l1"}, {"dict": {}}]
    for _ in range(150):
        holder = trace = json.loads(record.trace)
        key = "steps"
        while isinstance(holder[key], list | dict) and holder[key] and (holder is trace or chance.random() < 0.8):
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chance.choice(junk)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            solution = solve(
                problem, {record.key: dataclasses.replace(record, trace=json.dumps(trace), decisions={"gone": 1})}
            )
        assert (solution.record is None) == bool(caught)


def test_the_text_is_sorted_and_changes_to_neighbours_merge(project, tuned):
    _, file, records = tuned
    assert format_records(reversed(records)) == file.read_text()
    faster = [dataclasses.replace(record, speed_up=2) for record in records]
    ours = project.write("ours", format_records([faster[0], records[1]]))
    theirs = project.write("theirs", format_records([records[0], faster[1]]))
    subprocess.run([needs.program("git"), "merge-file", ours, file, theirs], check=True)
    assert ours.read_text() == format_records(faster)


def test_joined_files_give_the_better_of_two_records(project, tuned):
    _, file, records = tuned
    better = dataclasses.replace(records[0], speed_up=2, decisions={})
    for parts in ([format_records([better]), file.read_text()], [file.read_text(), format_records([better])]):
        assert read_records(project.write("both", "".join(parts)), "both") == {r.key: r for r in (better, records[1])}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for x86-64")
def test_other_levels_work_with_the_packing_of_the_first_level_s_record(project):
    spec, levels = add_model(project), ["x86-64-v4", "x86-64"]
    records = [record_for(problem, tile=-5) for problem in problems_of(spec, levels[0])]
    file = project.write("net.tuning", format_records(records))
    tuned, plain = kernels(spec, target=levels, tuning=file), kernels(spec, target=levels)
    assert [kernel["trace"] for kernel in tuned[:2]] == [record.trace for record in records]
    assert tuned[2]["function"]["views"] != plain[2]["function"]["views"]

    first = solve(problems_of(spec, levels[0])[0], {record.key: record for record in records})
    second = solve(first.loops_for(netbake.Target(levels[1]), first.packings), {})
    assert json.loads(second.description) == tuned[2]
    netbake.Trace.from_json(second.trace).apply_to_schedule(schedule := netbake.Schedule(second.function))
    x, y = noise(24, 48), noise(24, 64)
    netbake.build(schedule, target=levels[1])(x, WEIGHTS["a.weight"], y)
    assert_close(y, x @ WEIGHTS["a.weight"].T)


def test_a_weight_that_tuned_kernels_share_is_stored_once(project):
    weights = random_weights({"a.weight": (48, 48)})
    project.write("net.npz", weights)
    layers = "  - {op: relu}\n  - {name: y, op: linear, features: 48, bias: false, weights: a}"
    text = SPEC.replace("64", "48").rpartition("  - ")[0] + layers
    spec = project.write("net.yaml", text)
    records = [record_for(problem, tile) for problem, tile in zip(problems_of(spec), (-5, 1), strict=True)]
    model = netbake.compile(spec, tuning=project.write("net.tuning", format_records(records)))
    x, weight = noise(24, 48), weights["a.weight"]
    assert_close(model.run({"x": x})["y"], (x @ weight.T).clip(0) @ weight.T)
    assert len(model.report["params"]) == 1
