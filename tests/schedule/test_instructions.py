import dataclasses
from fractions import Fraction

import pytest

import netbake
from netbake import NetbakeError, Schedule, Trace
from netbake.scopes import isolated
from support.workloads import assert_computes, product


@pytest.fixture(autouse=True)
def _own_registries():
    with isolated():
        yield


def start():
    schedule = Schedule(product().function)
    return schedule, schedule.get_loops(schedule.get_block("C"))


def replays(trace):
    from_json, from_python = Schedule(product().function), Schedule(product().function)
    Trace.from_json(trace.as_json()).apply_to_schedule(from_json, strict=True)
    exec(trace.as_python(), {"schedule": from_python, "Fraction": Fraction})
    assert from_json.trace.as_json() == from_python.trace.as_json() == trace.as_json()
    return from_json


def test_built_in_kinds_are_in_the_registry_and_frozen():
    assert netbake.get_instruction("get_loops").is_pure and not netbake.get_instruction("split").is_pure
    with pytest.raises(dataclasses.FrozenInstanceError):
        netbake.get_instruction("split").is_pure = True
    with pytest.raises(NetbakeError, match="already registered"):
        netbake.register_instruction("split")(lambda schedule: None)


def test_a_method_and_apply_are_one_route():
    (by_method, loops), (by_name, same_loops) = start(), start()
    by_method.split(loops[0], [None, 2])
    by_name.apply("split", same_loops[0], factors=[None, 2])
    assert by_method.trace.as_json() == by_name.trace.as_json()


def test_a_users_instruction_is_one_step():
    @netbake.register_instruction("tile")
    def tile(schedule, i, j, *, sizes):
        (i0, i1), (j0, j1) = schedule.split(i, [None, sizes["i"]]), schedule.split(j, [None, sizes["j"]])
        schedule.reorder(i0, j0, i1, j1)
        return [i1, j1]

    schedule, (i, j, _) = start()
    rows, _ = schedule.apply(tile, i, j, sizes={"i": 4, "j": schedule.sample_categorical([3])})
    schedule.unroll(rows)
    assert str(schedule.trace).splitlines()[3:] == [
        "[l5, l6] = schedule.apply('tile', l1, l2, sizes={'i': 4, 'j': v4})",
        "schedule.unroll(l5)",
    ]
    assert_computes(replays(schedule.trace.simplified()), product())


def test_a_users_instruction_has_its_own_printed_and_json_forms():
    def cut(schedule, loop, *, share):
        return schedule.split(loop, [None, int(schedule.extent(loop) * share)])

    netbake.register_instruction("plain")(cut)
    netbake.register_instruction(
        "cut",
        as_python=lambda loop, share: f"schedule.apply('cut', {loop}, share=Fraction('{share}'))",
        attributes_as_json=lambda attributes: {"share": str(attributes["share"])},
        attributes_from_json=lambda stored: {"share": Fraction(stored["share"])},
    )(cut)
    schedule, (i, j, _) = start()
    schedule.apply("cut", i, share=Fraction(1, 3))
    assert "for i.1 in range(2)" in str(netbake.schedule_to_module(replays(schedule.trace)))
    with pytest.raises(NetbakeError, match=r"step 2 \(cut\): its attributes cannot be read"):
        Trace.from_json(schedule.trace.as_json().replace("1/3", "third"))
    schedule.apply("plain", j, share=Fraction(1, 2))
    for form in (schedule.trace.as_json, schedule.trace.as_python):
        with pytest.raises(NetbakeError, match=r"step 3 \(plain\): Fraction\(1, 2\) has no form as text"):
            form()


def test_a_users_instruction_can_sample():
    @netbake.register_instruction("power", is_pure=True, sample=lambda schedule, most: schedule.random.randrange(most))
    def power(schedule, most, *, decision):
        return 2**decision

    schedule, (i, _, _) = start()
    size = schedule.apply("power", most=3)
    assert schedule.get(size) == 2 ** schedule.trace.get_decision(schedule.trace.instructions[-1])
    assert not schedule.trace.simplified().instructions
    schedule.split(i, [None, size])
    assert_computes(replays(schedule.trace), product())


def test_what_would_make_a_trace_lie_is_refused():
    netbake.register_instruction("impure", is_pure=True)(lambda schedule, loop: schedule.unroll(loop))
    netbake.register_instruction("hidden")(lambda schedule: schedule.sample_categorical([1, 2]))
    schedule, (i, _, _) = start()
    with pytest.raises(NetbakeError, match='registered as pure, but calls "unroll"'):
        schedule.apply("impure", i)
    with pytest.raises(NetbakeError, match="would be lost"):
        schedule.apply("hidden")


def test_the_trace_keeps_what_a_failed_instruction_had_done():
    netbake.register_instruction("twice")(lambda schedule, loop: [schedule.split(loop, [None, 2]) for _ in range(2)])
    schedule, (i, _, _) = start()
    with pytest.raises(NetbakeError, match="no longer exists"):
        schedule.apply("twice", i)
    assert str(netbake.lower(replays(schedule.trace))) == str(netbake.lower(schedule))
