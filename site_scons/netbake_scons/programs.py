"""ModelBinary, ModelTest and ModelBenchmark: programs that link models."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import SCons.Action
import SCons.Builder
import SCons.Node
import SCons.Util

from netbake.files import relative
from netbake.worker import Json
from netbake_scons import linking
from netbake_scons.errors import RuleError, suggest
from netbake_scons.internals import Env, Node, strict, verify
from netbake_scons.labels import Rule
from netbake_scons.library import Library, one_file, plain
from netbake_scons.origin import Origin
from netbake_scons.toolchain import search_path, words

_HEADERS = (".h", ".hh", ".hpp", ".hxx")
# Emscripten puts the code of such a program into a second file, of which SCons knows nothing.
_SCRIPTS = (".js", ".mjs", ".html")
_ATTRIBUTES = ("name", "srcs", "deps", "model", "data", "rtol", "atol", "runner", "manual")


class Program(Rule):
    """It is declared at once, so that SCons's own functions can take it. `link` adds its models when all are known."""

    def __init__(self, origin: Origin, name: str, manual: bool, models: Any, overrides: Mapping[str, Any]) -> None:
        for key in overrides:
            if key.islower() and key != "parse_flags":
                hint = suggest(key, _ATTRIBUTES) or "Construction variables are written in capitals."
                raise RuleError(f'{self.kind} has no attribute "{key}"', hint=hint)
        super().__init__(origin, name, manual)
        self._models, self._overridden = models, origin.env.Override(overrides)
        self.env = strict(self._overridden)
        self._objects: list[Node] = []

    def declare_program(self, srcs: Any) -> Node:
        builders, inputs = self.env["BUILDERS"], []
        if "Program" not in builders:
            raise RuleError("the environment has no linker", hint='Make it with tools=["default", netbake.tool].')
        compiled = builders["StaticObject"].src_suffixes(self.env)
        listed = [os.fspath(src) if isinstance(src, PurePath) else src for src in SCons.Util.flatten(srcs)]
        for source in dict.fromkeys(self.env.arg2nodes(listed, self.env.fs.File)):
            if source.suffix in compiled:
                self._objects.append(linking.compile_object(self.env, self._object_for(source), source))
                inputs.append(self._objects[-1])
            elif source.suffix not in _HEADERS:
                inputs.append(source)
        if not inputs:
            raise RuleError("srcs has nothing to compile or link")
        file = self.origin.directory.File(self.env.subst("$PROGPREFIX") + self.name + self.env.subst("$PROGSUFFIX"))
        builders["Program"](self.env, file, inputs)
        verify([file])
        if file.suffix in _SCRIPTS:
            self.env.NoCache(file)
            self.env.Clean(file, file.target_from_source("", ".wasm"))
        self.program = file
        return file

    def link(self) -> list[Library]:
        env, models = self.env, linking.find_models(self._models, self.origin)
        runtime = linking.runtime_of(self.origin)
        archives = [model.result.archive for model in models]
        archives.append(runtime.archive(self._overridden, linking.final_toolchain(env), self.origin.directory))
        env["CPPPATH"] = [*linking.header_folders(models), runtime.include, *SCons.Util.flatten(env.get("CPPPATH", []))]
        env["LIBS"] = [*archives, *SCons.Util.flatten(env.get("LIBS", []))]
        linking.add_system_libraries(env, models)
        linking.check_targets(self.program, env, models)
        self.program.add_dependency(archives)
        for node in self._objects:
            node.add_dependency([*(model.result.header for model in models), runtime.header])
        return models

    def _object_for(self, source: Node) -> Node:
        """Each program has objects of its own, since two may compile one source against different models."""
        taken, name, number = {node.name for node in self._objects}, source.name, 1
        while name + (suffix := self.env.subst("$OBJSUFFIX")) in taken:
            name = f"{source.name}.{(number := number + 1)}"
        return self.folder.File(name + suffix)


class Binary(Program):
    kind = "ModelBinary"

    def __init__(
        self, origin: Origin, name: str, srcs: Any, deps: Any = (), *, manual: bool = False, **overrides: Any
    ) -> None:
        super().__init__(origin, name, manual, deps, overrides)
        self.result = SCons.Node.NodeList([self.declare_program(srcs)])
        self.publish(self.result)


class Harness(Program):
    """A generated program, and a target that runs it. Only a label or an alias leads to the second."""

    alias = advice = ""
    turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()

    def __init__(
        self, origin: Origin, name: str, model: Any, srcs: Any, runner: Any, manual: bool, overrides: Mapping[str, Any]
    ) -> None:
        super().__init__(origin, name, manual, model, overrides)
        if runner is not None and not all(
            isinstance(word, str | SCons.Node.Node) for word in SCons.Util.flatten(runner)
        ):
            raise RuleError(f'runner must be a command, such as "qemu-aarch64", not {runner!r}')
        self._main, self.output = self.folder.File("netbake_main.c"), self.folder.File("output.txt")
        self.env["NETBAKE_RUNNER"], self._arguments = runner or "", [self.declare_program([self._main, srcs])]
        action = SCons.Action.Action(_run, strfunction=_show, varlist=["NETBAKE_RUNNER"])
        self.result = SCons.Builder.Builder(action=action)(self.env, self.output, self.program)
        self.result.program, self.output.attributes.netbake_harness = self.program, self
        self.output.add_dependency([word for word in SCons.Util.flatten(runner) if isinstance(word, SCons.Node.Node)])
        self.env.NoCache(self.output)  # another machine's result says nothing of this one
        self.publish([self.program])
        if not manual:
            origin.env.Alias(self.alias, self.result)

    def link(self) -> list[Library]:
        models = super().link()
        if len(models) != 1:
            raise RuleError(f"model must be one ModelLibrary, not {len(models)}")
        [model] = models
        program = relative(self._main.get_abspath(), model.context.folder.get_abspath())
        model.context.declare(self.job(model, program))
        if self.program.suffix in _SCRIPTS:
            self.output.add_dependency([*self._objects, model.result.archive])
        if model.result.params is not None:
            self._arguments.append(model.result.params)
            self.output.add_dependency([model.result.params])
        return models

    def job(self, model: Library, program: str) -> Json:
        raise NotImplementedError

    def command(self) -> list[str]:
        program, *files = (node.get_internal_path() for node in self._arguments)
        return [*words(self.env, "$NETBAKE_RUNNER"), os.path.join(os.curdir, program), *files]  # noqa: PTH118


class Test(Harness):
    kind, alias = "ModelTest", "netbake-test"
    advice = "`netbake compare SPEC --data FILE` finds the first layer that departs from the evaluator."

    def __init__(
        self,
        origin: Origin,
        name: str,
        model: Any,
        data: Any = None,
        *,
        rtol: float = 1e-4,
        atol: float = 0,
        srcs: Any = (),
        runner: Any = None,
        manual: bool = False,
        **overrides: Any,
    ) -> None:
        self._data = None if data is None else origin.name_of(one_file("data", data))
        self._tolerances = {"rtol": plain(rtol), "atol": plain(atol)}
        super().__init__(origin, name, model, srcs, runner, manual, overrides)

    def job(self, model: Library, program: str) -> Json:
        about, data = self.folder.get_abspath(), self._data
        if data is not None:  # the job belongs to the model's build file, whose directory may not be this one
            file = self.origin.find(data)
            data = file.get_abspath() if file is not None and file.is_derived() else str(Path("#", data))
        arguments = {"attributes": model.attributes, "program": program, "data": data, **self._tolerances}
        return model.context.compiler.ask("test_job", about, **arguments)


class Benchmark(Harness):
    kind, alias, turn = "ModelBenchmark", "netbake-bench", threading.Lock()

    def __init__(
        self,
        origin: Origin,
        name: str,
        model: Any,
        *,
        srcs: Any = (),
        runner: Any = None,
        manual: bool = False,
        **overrides: Any,
    ) -> None:
        super().__init__(origin, name, model, srcs, runner, manual, overrides)
        self.env.AlwaysBuild(self.output)

    def job(self, model: Library, program: str) -> Json:
        about = self.folder.get_abspath()
        return model.context.compiler.ask("benchmark_job", about, attributes=model.attributes, program=program)


def _show(target: Sequence[Node], source: Sequence[Node], env: Env) -> str:
    return " ".join(target[0].attributes.netbake_harness.command())


def _run(target: Sequence[Node], source: Sequence[Node], env: Env) -> None:
    """The output is kept only if the program succeeds, so a failed test runs again."""
    rule: Harness = target[0].attributes.netbake_harness
    command, variables = (
        rule.command(),
        {**{key: str(value) for key, value in env["ENV"].items()}, "PATH": search_path(env)},
    )
    try:
        with rule.turn:
            ended = subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
    except OSError as error:
        hint = (
            "A program for another machine needs a `runner`, which is looked for in the PATH of the environment's ENV."
        )
        raise RuleError(f'{rule.label}: cannot run "{command[0]}": {error.strerror}', hint=hint) from None
    sys.stdout.write(ended.stdout.decode(errors="replace"))  # in one piece, whatever else is running
    if ended.returncode:
        how = f"signal {-ended.returncode}" if ended.returncode < 0 else f"status {ended.returncode}"
        raise RuleError(f"{rule.label} failed, with {how}", hint=rule.advice)
    Path(target[0].get_abspath()).write_bytes(ended.stdout)
