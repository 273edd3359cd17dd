"""The search's decisions, on an executor that makes its times up."""

import collections
import itertools
import json
import random
import threading
import types

import numpy as np
import pytest

import netbake
from netbake import te
from netbake.autoschedule import Goal
from netbake.plan.scheduling import Problem, solve
from netbake.tuning import search
from netbake.tuning.search import Search, Task
from netbake.tuning.trials import KernelSpec
from netbake.tuning.whole import is_clearly_faster
from support.tuning import add_model, problems_of


def rule(schedule, goal):
    """The choice "idle" changes no loop."""
    [loop] = schedule.get_loops(schedule.get_block("y"))
    schedule.sample_choice("idle", [0, 1, 2], decision=0)
    size = schedule.get(schedule.sample_choice("size", [*range(1, schedule.extent(loop))], decision=1))
    schedule.split(loop, [None, size])


def task(extent, seconds=1):
    x = te.placeholder((extent,), name="x")
    function = te.create_function([x, te.compute((extent,), lambda i: x[i] * 2, name="y")])
    problem = Problem(function, netbake.Target("native"), Goal(), netbake.Algorithm("direct", function, rule))
    made = Task(solve(problem, {}), random.Random(0), is_frugal=False)
    made.seconds = seconds
    return made


def size_of(kernel):
    return json.loads(json.loads(kernel.description)["trace"])["steps"][-1]["attributes"]["factors"][1]


class Executor:
    size = 1

    def __init__(self, cost, wrong=()):
        self.cost, self.wrong, self.pairs = cost, wrong, []

    def call(self, trial):
        if trial.name == "is_right":
            return size_of(trial.arguments[0]) not in self.wrong
        (champion, challenger), _, runs = trial.arguments
        self.pairs.append((champion, challenger))
        return [self.cost(challenger) / self.cost(champion)] * runs


def run(tasks, executor, seconds=600):
    searching = Search(tasks, executor, 0, 1)
    collections.deque(searching.steps(seconds, threading.Event()))
    return searching


def test_it_starts_from_the_default_tries_no_loops_twice_and_ends_at_the_best_that_is_right():
    executor = Executor(lambda kernel: 1 + abs(size_of(kernel) - 5.2), wrong=[5])
    searching = run([only := task(9)], executor)
    assert size_of(executor.pairs[0][0]) == 1
    assert sorted(size_of(challenger) for _, challenger in executor.pairs) == [2, 3, 4, 5, 6, 7, 8]
    assert searching.is_finished and only.champion.overrides["size"] == 6
    assert searching.failures == {"its results differ from the evaluator's": 1}


def test_a_gain_within_noise_wins_nothing():
    run([only := task(5)], Executor(lambda kernel: 1 - size_of(kernel) / 1000))
    assert only.champion.solution is only.start


def test_time_goes_where_the_model_spends_its_own(monkeypatch):
    executor = Executor(lambda kernel: 1)
    monkeypatch.setattr(search, "time", types.SimpleNamespace(monotonic=lambda: len(executor.pairs)))
    run([task(400, seconds=1), task(500, seconds=4), task(600, seconds=0.001)], executor, seconds=50)
    assert collections.Counter(champion.sizes[1][0] // 4 for champion, _ in executor.pairs) == {400: 10, 500: 40}


def test_under_a_budget_no_candidate_needs_more_memory(project):
    start = solve(problems_of(add_model(project))[0], {})
    for is_frugal in (False, True):
        made = Task(start, random.Random(0), is_frugal=is_frugal)
        sizes = [
            sum(size for size, _ in KernelSpec.of(candidate.solution).sizes)
            for candidate in itertools.islice(iter(made.propose, None), 25)
        ]
        assert (max(sizes) <= sum(size for size, _ in KernelSpec.of(start).sizes)) == is_frugal


@pytest.mark.parametrize(
    ("new", "is_faster"),
    [([0.9] * 9, True), ([0.9] * 8 + [3], True), ([0.9] * 7 + [1.1] * 2, False), ([0.99] * 9, False)],
)
def test_the_whole_model_asks_for_a_steady_and_clear_gain(new, is_faster):
    assert is_clearly_faster(np.array(new), np.ones(9)) == is_faster
