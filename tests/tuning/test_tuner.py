"""What the tuner keeps, given champions and their times in the whole model."""

import platform

import numpy as np
import pytest

import netbake
from netbake.autoschedule.records import read_records
from netbake.driver.pipeline import Options
from netbake.tuning.tuner import MeasureOptions, open_tuner
from netbake.tuning.whole import WholeModel
from support.tuning import MIXED, add_model, assert_right

pytestmark = pytest.mark.filterwarnings("error::netbake.NetbakeWarning")


def tune(project, monkeypatch, times, target="native", race=1):
    """Gives each kernel a new champion. `times` has the seconds of both calls, for the calls that have a record.

    `race` has the tuned build's time in each round, where the default's is 1.
    """

    def time_builds(self, builds, rounds=9):
        assert not any(task.key in self._fixed for task in tasks)  # or the default would be timed with it
        calls = [tuple(n for n, task in enumerate(tasks) if task.key in build) for build in builds]
        return [np.tile(times.get(tuned, [1, 1]), (rounds, 1)) for tuned in calls]

    tasks, file = [], project.folder / "net.tuning"
    monkeypatch.setattr(WholeModel, "time", time_builds)
    monkeypatch.setattr(WholeModel, "race", lambda self, builds: [np.ones(9), np.ones(9) * race])
    with open_tuner("net.yaml", Options(name="net", target=target), file, MeasureOptions(), seed=0) as tuner:
        tasks += tuner.search.tasks
        for task in tasks:
            task.champion = task.propose()
        outcome = tuner.keep()
    return [n for n, task in enumerate(tasks) if task.key in read_records(file, "")], outcome


def tuned(*arguments, **keywords):
    """The kernels that have records."""
    return tune(*arguments, **keywords)[0]


@pytest.mark.parametrize(
    ("times", "kept"),
    [
        ({(0, 1): [0.5, 0.5]}, [0, 1]),
        ({(0, 1): [0.5, 0.99], (0,): [0.5, 1]}, [0]),  # within noise
        ({(0, 1): [2, 0.5], (1,): [1, 0.5]}, [1]),  # fast only by itself
        ({(0, 1): [0.5, 0.99], (0,): [1.1, 0.5]}, []),  # by luck, the first time
        ({(0, 1): [0.9, 1.5], (0,): [0.9, 1.5]}, []),  # at its neighbour's cost
    ],
)
def test_only_what_wins_in_the_whole_model_is_kept(project, monkeypatch, times, kept):
    add_model(project)
    assert tuned(project, monkeypatch, times) == kept


@pytest.mark.parametrize(
    ("race", "speed_up"),
    [(0.8, 1.25), (0.5, 2 / 1.5), (0.99, None), ([0.5] * 7 + [1.1] * 2, None)],
    ids=["confirmed", "more than the changed kernel explains", "too slight", "not in enough rounds"],
)
def test_a_gain_is_reported_only_as_far_as_a_race_confirms_it(project, monkeypatch, race, speed_up):
    add_model(project)
    kept, outcome = tune(project, monkeypatch, {(0, 1): [0.5, 1], (0,): [0.5, 0.7]}, race=np.array(race))
    assert (kept, [(row.default, row.tuned) for row in outcome.rows]) == ([0], [(1, 0.5), (1, 1)])
    assert outcome.speed_up == pytest.approx(speed_up)


def test_a_second_run_starts_from_the_records_and_drops_those_that_the_default_beats(project, monkeypatch):
    add_model(project)
    assert tuned(project, monkeypatch, {(0, 1): [0.5, 0.5]}) == [0, 1]
    # The first to challenge a record is the default.
    assert tuned(project, monkeypatch, {(0, 1): [2, 0.5], (1,): [1, 0.5]}) == [1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for x86-64")
def test_a_list_of_targets_is_tuned_for_the_first_level_that_the_machine_has(project, monkeypatch):
    monkeypatch.setattr("netbake.tuning.tuner.matches", lambda target, host: target.cpu == "x86-64")
    spec, levels = add_model(project), ["x86-64", "x86-64-v4"]
    plain = netbake.compile(spec, target=levels).report
    assert tuned(project, monkeypatch, {(0, 1): [0.5, 0.5]}, target=levels) == [0, 1]
    assert_right(model := netbake.compile(spec, target=levels, tuning="net.tuning"))
    for before, after in zip(plain["kernels"], model.report["kernels"], strict=True):
        assert [a == b for a, b in zip(before["symbols"], after["symbols"], strict=True)] == [True, False]
    assert model.report["params"] == plain["params"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for x86-64")
@pytest.mark.parametrize("host", ["x86-64-v4-vnni", "x86-64-v3-vnni", "x86-64-v3"])
def test_a_vnni_variant_has_records_of_its_own_only_for_integer_products(project, monkeypatch, host):
    monkeypatch.setattr("netbake.tuning.tuner.matches", lambda target, _: target == netbake.Target(host))
    project.write("mixed.onnx", MIXED.SerializeToString())
    spec, levels = project.write("net.yaml", "import: mixed.onnx"), ["x86-64-v4", "x86-64-v3", "x86-64"]
    plain = netbake.compile(spec, target=levels).report
    calls = tuple(range(len(plain["kernels"])))
    times = {(): [1] * len(calls), calls: [0.5] * len(calls)}
    assert tuned(project, monkeypatch, times, target=levels) == [*calls]
    own = plain["targets"].index(str(netbake.Target(host)))
    kernels = netbake.compile(spec, target=levels, tuning="net.tuning").report["kernels"]
    for before, after in zip(plain["kernels"], kernels, strict=True):
        changed = {n for n, symbol in enumerate(after["symbols"]) if symbol != before["symbols"][n]}
        if "real" in after["layers"]:
            assert {2, 3} == changed if own else {0, 1} <= changed
        elif after["integer"]:
            assert {own} == changed if own else own in changed  # the others follow a new packing of the first
    assert tuned(project, monkeypatch, times, target=levels) == [*calls]


def test_tuning_drops_the_records_of_kernels_that_the_model_no_longer_has(project, monkeypatch):
    spec = add_model(project)
    tuned(project, monkeypatch, {(0, 1): [0.5, 0.5]})
    spec.write_text(spec.read_text() + "  - {op: tanh}\n")
    with pytest.warns(netbake.NetbakeWarning, match="the record for gemm fits no kernel of this model"):
        netbake.compile(spec, tuning="net.tuning")
    assert tuned(project, monkeypatch, {}) == [0]
    assert len(read_records(project.folder / "net.tuning", "")) == 1
    netbake.compile(spec, tuning="net.tuning")
