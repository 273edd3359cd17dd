"""What a program needs in order to use models: their headers, their archives and a runtime built like itself."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import SCons.Util

from netbake_scons import labels
from netbake_scons.errors import RuleError, blame
from netbake_scons.internals import Env, Node, declare_from, gate, strict, verify
from netbake_scons.library import Library
from netbake_scons.origin import Origin, private_folder
from netbake_scons.steps import JobContext
from netbake_scons.toolchain import Toolchain, archive_name, is_for_msvc, search_path

_USED = "_NETBAKE_MODELS"


class Runtime:
    """One variant's copy of the runtime's sources, with a libnetbake.a for each toolchain."""

    def __init__(self, origin: Origin) -> None:
        self._origin, self._folder = origin, private_folder(origin.variant, "netbake.runtime")
        self._context = context = JobContext(origin, self._folder)
        files = context.declare(context.compiler.ask("runtime_job", ""))
        self._sources, self._headers = ([file for file in files if file.suffix == end] for end in (".c", ".h"))
        self.include = self._folder.Dir("include")
        self.header = self.include.File("netbake.h")
        self._archives: dict[Hashable, Node] = {}

    def archive(self, env: Env, toolchain: Hashable, directory: Node) -> Node:
        """Environments that give the same `toolchain` share an archive. Their paths are relative to `directory`."""
        if toolchain not in self._archives:
            folder = self._folder.Dir(str(len(self._archives) + 1))
            flags = functools.cache(lambda: self._flags(env))
            view = strict(env, CCFLAGS=lambda target, source, env, for_signature: flags())
            objects = [
                compile_object(view, folder.File(file.name[:-2] + ".o"), file, self._headers) for file in self._sources
            ]
            declare_from(directory, objects)
            path = f"{folder.name}/{archive_name(env, 'netbake')}"
            [archive] = self._context.declare(self._context.compiler.ask("runtime_archive_job", path, archive=path))
            self._archives[toolchain] = archive
            archive.attributes.shared = True
            self._origin.clean_with([archive], self._folder)
        return self._archives[toolchain]

    def _flags(self, env: Env) -> list[Any]:
        """It is optimised unless the user's flags say otherwise. Their warnings are for their own code."""
        level = [] if any(flag.startswith(("-O", "/O")) for flag in env.subst("$CFLAGS $CCFLAGS").split()) else ["-O2"]
        flags = [*level, env.get("CCFLAGS", []), "-w", env["INCPREFIX"] + self.include.get_internal_path()]
        with contextlib.suppress(RuleError):  # if the compiler does not run, its first command will say so
            flags += ["-fPIC"] if Toolchain(env).describe()["needs_pic"] else []
        return flags


_runtimes: dict[Node, Runtime] = {}


def runtime_of(origin: Origin) -> Runtime:
    if origin.variant not in _runtimes:
        _runtimes[origin.variant] = Runtime(origin)
    return _runtimes[origin.variant]


def final_toolchain(env: Env) -> Hashable:
    return env.subst("$CC $CFLAGS $CCFLAGS $CPPFLAGS $_CPPDEFFLAGS"), search_path(env)


def compile_object(env: Env, target: Node, source: Node, headers: Sequence[Node] = ()) -> Node:
    """Generated `headers` are declared, so that they do not rest on the scanner or on --implicit-cache."""
    if "StaticObject" not in env["BUILDERS"]:
        raise RuleError("the environment has no C compiler", hint='Make it with tools=["default", netbake.tool].')
    nodes = env["BUILDERS"]["StaticObject"](env, target, source)
    nodes[0].add_dependency([*headers])
    verify(nodes[:1])
    return nodes[0]


def find_models(given: Any, origin: Origin) -> list[Library]:
    models = []
    for rule in labels.resolve(given, origin):
        if not isinstance(rule, Library):
            raise RuleError(f'"{rule.label}" is a {rule.kind}, not a ModelLibrary')
        models.append(rule)
    return models


def header_folders(models: Sequence[Library]) -> list[Node]:
    """The models' directories, in an order in which each header is found before any other of its name."""
    by_name: dict[str, Library] = {}
    for model in models:
        if (first := by_name.setdefault(model.name.lower(), model)) is not model:
            pair = " and ".join(f'"{m.label}" ({m.result.archive.get_internal_path()})' for m in (first, model))
            raise RuleError(f"cannot link {pair}: their names are the same, ignoring case", hint="Rename one.")

    def hides(folder: Node) -> list[Library]:
        nodes = ((model, folder.entries.get(model.result.header.name)) for model in waiting)
        return [model for model, node in nodes if node not in (None, model.result.header) and node.has_builder()]

    folders: list[Node] = []
    waiting = [*models]
    while waiting:
        harmless = [model.origin.directory for model in waiting if not hides(model.origin.directory)]
        if not harmless:
            hidden = hides(waiting[0].origin.directory)[0]
            cause = f'the header of "{hidden.label}" is hidden by one of the same name beside "{waiting[0].label}"'
            raise RuleError(cause, hint="Rename one.")
        folders += dict.fromkeys(harmless)
        waiting = [model for model in waiting if model.origin.directory not in harmless]
    return folders


def add_system_libraries(env: Env, models: Sequence[Library]) -> None:
    if not is_for_msvc(env):
        libraries = SCons.Util.flatten(env.get("LIBS", []))
        env["LIBS"] = libraries if "m" in libraries else [*libraries, "m"]
    if any(model.threads > 1 for model in models):
        env["_NETBAKE_THREADS"] = _thread_flags
        env["LINKFLAGS"] = SCons.Util.CLVar(env.get("LINKFLAGS", [])) + "$_NETBAKE_THREADS"


def _thread_flags(target: Any, source: Any, env: Env, for_signature: bool) -> list[str]:
    with contextlib.suppress(RuleError):  # as for the runtime's flags
        return ["-pthread"] if Toolchain(env).describe()["has_pthreads"] else []
    return []


def check_targets(node: Node, env: Env, models: Sequence[Library]) -> None:
    """Stops `node` from being built if `env` could not link the models. Its flags are final only by then."""

    def check() -> list[Node]:
        for model in models:
            with blame(model.origin.place):
                Toolchain(env).check_linkable(model.context.targets)
        return []

    node.add_dependency([gate(f"the targets of {' '.join(model.name for model in models)}", [node], [], check)])


def use_models(origin: Origin, models: Any) -> list[Node]:
    env, runtime = origin.env, runtime_of(origin)
    try:
        found = find_models(models, origin)
    except RuleError as error:
        error.errstr += "\n  UseModels takes only models that have already been declared."
        raise
    # The headers of earlier calls are still on the path.
    earlier = env.get(_USED, [])
    env[_USED] = [*earlier, *(model for model in found if model not in earlier)]
    folders = [*header_folders(env[_USED]), runtime.include]
    env["CPPPATH"] = [*(path for path in SCons.Util.flatten(env.get("CPPPATH", [])) if path not in folders), *folders]
    add_system_libraries(env, found)
    # Its flags may yet change, so this environment shares a runtime with no other.
    archive = runtime.archive(env, id(env), origin.directory)
    check_targets(archive, env, found)
    return [*(model.result.archive for model in found), archive]
