import json

import numpy as np
import pytest

import netbake
from netbake import Instruction, NetbakeError, Schedule, Trace, te
from support.workloads import assert_computes, product


def tiled(columns=24, seed=0):
    schedule = Schedule(product(columns=columns).function, seed=seed)
    i, j, k = schedule.get_loops(schedule.get_block("C"))
    outer, inner = schedule.split(j, factors=schedule.sample_perfect_tile(j, n=2, decision=[columns // 8, 8]))
    schedule.reorder(i, outer, k, inner)
    schedule.enter_postproc()
    schedule.vectorize(inner)
    return schedule


def replayed(trace, columns=24, seed=0, **options):
    schedule = Schedule(product(columns=columns).function, seed=seed)
    trace.apply_to_schedule(schedule, **options)
    return schedule


def names(trace):
    return [instruction.kind.name for instruction in trace.instructions]


def decisions(schedule):
    return list(schedule.trace.decisions.values())


def test_every_call_is_recorded_as_python():
    assert str(tiled().trace).splitlines() == [
        "b0 = schedule.get_block('C')",
        "[l1, l2, l3] = schedule.get_loops(b0)",
        "[v4, v5] = schedule.sample_perfect_tile(l2, n=2, max_innermost=16, decision=[3, 8])",
        "[l6, l7] = schedule.split(l2, factors=[v4, v5])",
        "schedule.reorder(l1, l6, l3, l7)",
        "schedule.enter_postproc()",
        "schedule.vectorize(l7)",
    ]


def test_version_1_of_the_json_stays_readable():
    steps = [
        {"kind": "get_block", "inputs": ["C"], "results": "b0"},
        {"kind": "get_loops", "inputs": [{"handle": "b0"}], "results": ["l1", "l2", "l3"]},
        {
            "kind": "sample_categorical",
            "inputs": [],
            "attributes": {"candidates": [4, 5], "probs": None},
            "results": "v4",
            "decision": 1,
        },
        {
            "kind": "split",
            "inputs": [{"handle": "l2"}],
            "attributes": {"factors": [None, {"handle": "v4"}]},
            "results": ["l5", "l6"],
        },
    ]
    text = json.dumps({"version": 1, "steps": steps})
    schedule = replayed(Trace.from_json(text), strict=True)
    assert schedule.trace.as_json() == text
    assert "for j.1 in range(5)" in str(netbake.schedule_to_module(schedule))


def test_replay_makes_new_handles_and_keeps_decisions():
    first = tiled()
    second = replayed(first.trace, seed=5)
    assert decisions(second) == [[3, 8]]
    assert_computes(second, product(columns=24))
    with pytest.raises(NetbakeError, match="another schedule"):
        second.get_loops(first.trace.instructions[0].outputs[0])


def test_a_missing_decision_is_sampled_unless_strict():
    trace = tiled().trace
    open_trace = Trace.from_json(trace.with_decision(trace.instructions[2], None).as_json())
    assert len({str(decisions(replayed(open_trace, seed=seed))) for seed in range(20)}) > 3
    with pytest.raises(NetbakeError, match=r"step 2 \(sample_perfect_tile\): it has no decision"):
        replayed(open_trace, strict=True)


def test_a_stale_decision_is_repaired_unless_strict():
    again = replayed(tiled().trace, columns=35)
    assert decisions(again) == [[5, 7]]
    assert_computes(again, product(columns=35))
    with pytest.raises(NetbakeError, match=r"step 2 .*\[3, 8\] is not 2 factors of 35"):
        replayed(tiled().trace, columns=35, strict=True)


def test_a_provider_overrides_decisions():
    seen = []

    def provider(instruction, inputs, attributes, decision):
        seen.append((instruction.kind.name, inputs, attributes["n"], decision))
        return [6, 4]

    schedule = replayed(tiled().trace, decision_provider=provider, strict=True)
    assert decisions(schedule) == [[6, 4]]
    assert seen == [("sample_perfect_tile", [schedule.trace.instructions[1].outputs[1]], 2, [3, 8])]
    with pytest.raises(NetbakeError, match=r"step 2 .*\[5, 5\]"):
        replayed(tiled().trace, decision_provider=lambda *_: [5, 5])


def test_append_pop_and_get_decision():
    trace, sample = Trace(), tiled().trace.instructions[2]
    assert trace.pop() is None
    trace.append(sample, decision=(2, 12))
    trace.get_decision(sample).clear()
    assert trace.get_decision(sample) == [2, 12]
    assert (trace.pop(), trace.get_decision(sample), trace.instructions) == (sample, None, [])
    with pytest.raises(NetbakeError, match="does not sample"):
        trace.append(Instruction(netbake.get_instruction("enter_postproc")), decision=1)


def test_with_decision_gives_a_new_trace():
    trace = tiled().trace
    sample = trace.instructions[2]
    assert decisions(replayed(trace.with_decision(sample, [12, 2]))) == [[12, 2]]
    assert trace.get_decision(sample) == [3, 8]
    with pytest.raises(NetbakeError, match="not in this trace"):
        tiled().trace.with_decision(sample, [12, 2])


def test_simplified_drops_unused_pure_instructions_transitively():
    schedule = tiled()
    before = str(schedule.trace)
    schedule.sample_perfect_tile(schedule.get_loops(schedule.get_block("C"))[0], n=2)
    simplified = schedule.trace.simplified()
    assert (str(simplified), len(simplified.decisions)) == (before, 1)
    assert len(schedule.trace.instructions) == len(simplified.instructions) + 3


def test_remove_postproc_cuts_at_the_marker():
    trace = tiled().trace
    cuts = [
        trace.simplified(remove_postproc=True),
        trace.with_decision(trace.instructions[2], [3, 8], remove_postproc=True),
        Trace.from_json(trace.as_json(remove_postproc=True)),
        replayed(trace, remove_postproc=True).trace,
    ]
    assert {str(cut) for cut in cuts} == {trace.as_python(remove_postproc=True)}
    assert names(cuts[0]) == names(trace)[:5]


@pytest.mark.parametrize("name", ["l1", "a\"b'c", "back\\slash\nnewline", "naïve ☃", '{"handle": "b0"}', "None", ""])
def test_awkward_arguments_survive_both_forms(name):
    x = te.placeholder((10,))
    function = te.create_function([x, te.compute((10,), lambda i: x[i], name=name)])
    schedule = Schedule(function)
    [loop] = schedule.get_loops(schedule.get_block(name))
    schedule.sample_categorical([name, 0.1, float("inf")], probs=np.array([0.1, 0.2, 0.7]))
    schedule.fuse(*schedule.split(loop, factors=(None, np.int64(4))))
    from_python, from_json = Schedule(function), Schedule(function)
    exec(schedule.trace.as_python(), {"schedule": from_python})
    Trace.from_json(schedule.trace.as_json()).apply_to_schedule(from_json)
    assert from_python.trace.as_json() == from_json.trace.as_json() == schedule.trace.as_json()
    assert from_json.trace.instructions[3].attributes == {"factors": [None, 4]}


def test_an_empty_trace_survives():
    assert Trace.from_json(Trace().as_json()).as_python() == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        ("[]", "a trace is a JSON object"),
        ('{"steps": []}', "a trace is a JSON object"),
        ('{"version": 2, "steps": []}', "has version 2"),
        ({"version": 1, "steps": []}, "takes the text"),
    ],
)
def test_bad_json_is_refused(text, message):
    with pytest.raises(NetbakeError, match=message):
        Trace.from_json(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "splat"}, 'unknown instruction "splat"\n.*"split"'),
        ({"inputs": 3}, 'a list of "inputs"'),
        ({"atributes": {}}, "a step has"),
        ({"inputs": [{"handle": "l99"}]}, "no earlier step gives"),
        ({"inputs": [{"handle": "b0"}]}, "expected a loop"),
        ({"inputs": []}, "wrong arguments"),
        ({"attributes": {"factors": [2, 2]}}, "do not cover"),
        ({"attributes": {"factors": [2, 3, 4]}}, "gives 3 results here"),
        ({"attributes": {"factors": [None, 2], "extra": 1}}, "wrong arguments"),
        ({"results": ["l1", "l7"]}, "a new name"),
        ({"decision": 0}, "does not sample"),
    ],
)
def test_a_faulty_step_is_named(change, message):
    document = json.loads(tiled().trace.as_json())
    document["steps"][3].update(change)
    with pytest.raises(NetbakeError, match=rf"^step 3 \(spl.t\): .*{message}"):
        replayed(Trace.from_json(json.dumps(document)))


def test_no_damage_to_a_step_gives_a_traceback():
    text, refused = tiled().trace.as_json(), 0
    junk = [None, True, -1, 2.5, 10**30, "", "x", [], [[]], [None], {}, {"handle": []}, {"dict": {"kind": 1}}]
    for number, step in enumerate(json.loads(text)["steps"]):
        changes = [{key: value} for key in ("kind", "inputs", "attributes", "results", "decision") for value in junk]
        changes += [{"inputs": [value]} for value in junk]
        keys = [*step.get("attributes", {}), "self", "schedule", "kind", "decision"]
        changes += [{"attributes": {**step.get("attributes", {}), key: value}} for key in keys for value in junk]
        for change in changes:
            document = json.loads(text)
            document["steps"][number].update(change)
            try:
                replayed(Trace.from_json(json.dumps(document)), strict=True)
            except NetbakeError as error:
                assert error.place.startswith("step ")
                refused += 1
    assert refused > 500


def test_a_step_whose_input_was_removed_is_named():
    trace = Trace(tiled().trace.instructions[1:])
    for use in (Trace.as_json, Trace.as_python, replayed):
        with pytest.raises(NetbakeError, match=r"step 0 \(get_loops\): it uses a result that no earlier step gives"):
            use(trace)


@pytest.mark.parametrize(
    ("stale", "columns", "repaired"),
    [
        ([3, 2, 8], 96, [6, 2, 8]),
        ([3, 2, 8], 36, [2, 2, 9]),
        ([1, 1, 64], 64, [4, 1, 16]),
        ([3, 2, 8], 17, [17, 1, 1]),
        ([8], 24, [3, 1, 8]),
    ],
)
def test_a_stale_tile_keeps_its_inner_factors_as_near_as_it_can(stale, columns, repaired):
    schedule = Schedule(product(columns=48).function)
    schedule.sample_perfect_tile(schedule.get_loops(schedule.get_block("C"))[1], n=3)
    trace = schedule.trace.with_decision(schedule.trace.instructions[-1], stale)
    assert all(decisions(replayed(trace, columns, seed)) == [repaired] for seed in range(4))


@pytest.mark.parametrize(("block", "stale", "repaired"), [("y", 7, 1), ("y", -5, -2), ("z", -2, -1), ("z", 3, -1)])
def test_a_stale_location_becomes_the_nearest(block, stale, repaired):
    x = te.placeholder((4, 6))
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="y")
    function = te.create_function([x, te.compute(x.shape, lambda i, j: y[i, j] * 2, name="z")])
    schedule = Schedule(function)
    schedule.sample_compute_location(schedule.get_block(block))
    trace = schedule.trace.with_decision(schedule.trace.instructions[-1], stale)
    for seed in range(4):
        trace.apply_to_schedule(again := Schedule(function, seed=seed))
        assert decisions(again) == [repaired]
    with pytest.raises(netbake.StaleDecisionError):
        trace.apply_to_schedule(Schedule(function), strict=True)


def combined():
    schedule = Schedule(product(columns=24).function)
    _, j, _ = schedule.get_loops(schedule.get_block("C"))
    _, a, b = schedule.sample_perfect_tile(j, n=3, decision=[4, 2, 3])
    schedule.split(j, factors=[None, a * b - 1])
    return schedule, a, b


def test_sampled_values_combine_as_integers_do():
    schedule, a, b = combined()
    for text in ("a + b", "a - b", "7 - a", "a * -3", "2 * b + a", "-7 // a", "b // a", "b % a", "8 % b", "five * a"):
        handle, expected = (eval(text, {"a": x, "b": y, "five": np.int64(5)}) for x, y in ((a, b), (2, 3)))
        assert schedule.get(handle) == expected
    exec(schedule.trace.as_python(), {"schedule": (again := Schedule(schedule.function))})
    assert again.trace.as_json() == schedule.trace.as_json()
    assert names(schedule.trace.simplified()).count("combine_values") == 2


def test_a_combination_follows_new_decisions_through_json():
    trace = combined()[0].trace
    assert "v7 = v5 * v6\nv8 = v7 - 1\n[l9, l10] = schedule.split(l2, factors=[None, v8])" in str(trace)
    changed = Trace.from_json(trace.with_decision(next(iter(trace.decisions)), [2, 3, 4]).as_json())
    again = replayed(changed, strict=True)
    assert again.extent(again.trace.instructions[-1].outputs[1]) == 11
    assert_computes(again, product(columns=24))


def test_what_cannot_be_combined_is_refused():
    schedule, a, _ = combined()
    with pytest.raises(NetbakeError, match="divides by zero"):
        a // (a - a)
    with pytest.raises(NetbakeError, match="both must be numbers"):
        schedule.sample_categorical(["text"]) * 2
    with pytest.raises(NetbakeError, match="one of another schedule"):
        a * combined()[1]


def test_an_instruction_prints_as_its_line():
    trace = combined()[0].trace
    lines = str(trace).replace(", decision=[4, 2, 3]", "").splitlines()
    assert [*map(str, trace.instructions)] == [*map(repr, Trace.from_json(trace.as_json()).instructions)] == lines
