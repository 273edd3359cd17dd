"""The SCons tool: it gives an environment the rules, and finishes them once every build file has been read."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import SCons.Action
import SCons.Node
import SCons.Node.Alias
import SCons.Script

from netbake_scons import labels, linking, tuning
from netbake_scons.compiler import forget_compilers
from netbake_scons.errors import RuleError, blame, stopping
from netbake_scons.internals import Env, Node, before_building, scan_whenever_present
from netbake_scons.library import Library
from netbake_scons.origin import Origin
from netbake_scons.programs import Benchmark, Binary, Program, Test
from netbake_scons.steps import is_generated


def tool(env: Env) -> None:
    """Adds ModelLibrary, ModelBinary, ModelTest, ModelBenchmark and UseModels to an SCons environment."""
    if labels.LINEAGE in env:
        return
    env[labels.LINEAGE] = labels.Lineage()
    for rule in (Library, Binary, Test, Benchmark):
        env.AddMethod(_method(rule.kind, rule), rule.kind)
    env.AddMethod(_method("UseModels", linking.use_models), "UseModels")
    if labels.look_up not in SCons.Node.arg2nodes_lookups:
        SCons.Node.arg2nodes_lookups.insert(0, labels.look_up)  # before that of aliases, which labels also are
        for alias in (Test.alias, Benchmark.alias, tuning.ALIAS):
            env.Alias(alias)
        env.AlwaysBuild(env.Alias("netbake-list", [], SCons.Action.Action(_list_rules, cmdstr=None)))
        scan_whenever_present(is_generated)
        before_building(_Finisher(env))


def _method(name: str, declare: Callable[..., Any]) -> Callable[..., Any]:
    def method(env: Env, *arguments: Any, **keywords: Any) -> Any:
        origin = Origin(env)
        with stopping(), blame(origin.place):
            _refuse_ninja(env)
            try:
                _signature(declare).bind(origin, *arguments, **keywords)
            except TypeError as error:
                raise RuleError(f"{name}: {error}") from None
            declared = declare(origin, *arguments, **keywords)
        return declared.result if isinstance(declared, labels.Rule) else declared

    return method


_signature = functools.cache(inspect.signature)


class _Finisher:
    def __init__(self, env: Env) -> None:
        self._env, self._is_done = env, False

    def __call__(self) -> None:
        if self._is_done:
            forget_compilers()
            return
        self._is_done = True
        with stopping():
            for rule in labels.all_rules():
                with blame(rule.origin.place):
                    _refuse_ninja(rule.origin.env)
                    if isinstance(rule, Program):
                        rule.link()
            labels.check_mentioned(self._env)
        _hold_benchmarks()


def _hold_benchmarks() -> None:
    """None of those that were asked for starts until all are built, so that no compiler disturbs its timing."""
    aliases = SCons.Node.Alias.default_ans
    asked = {node for target in SCons.Script.BUILD_TARGETS for node in _behind(aliases.get(str(target), target))}
    benchmarks = [rule for rule in labels.all_rules() if isinstance(rule, Benchmark) and rule.output in asked]
    for rule in benchmarks:
        rule.env.Requires(rule.output, [other.program for other in benchmarks])


def _behind(target: Node) -> Iterator[Node]:
    yield target
    for source in target.sources if isinstance(target, SCons.Node.Alias.Alias) else ():
        yield from _behind(source)


def _list_rules(target: Any, source: Any, env: Env) -> None:
    listed = sorted({(rule.label, rule.kind) for rule in labels.all_rules() if not rule.is_manual})
    width = max((len(label) for label, _ in listed), default=0)
    print("".join(f"{label:<{width}}  {kind}\n" for label, kind in listed), end="")


def _refuse_ninja(env: Env) -> None:
    if {"ninja", "ninja_tool"}.intersection(map(str, env.get("TOOLS", ()))):
        hint = "It links results that are one edit behind. For Ninja, call `netbake compile --depfile` from CMake."
        raise RuleError("netbake's rules do not work with SCons's ninja tool", hint=hint)
