"""The alias netbake-tune: runs `netbake tune` for each library that names a tuning file."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence

import SCons.Action

from netbake.files import join_words, split_words
from netbake.worker import Json
from netbake_scons.errors import RuleError
from netbake_scons.internals import Env, Node
from netbake_scons.steps import JobContext
from netbake_scons.toolchain import search_path, words

ALIAS = "netbake-tune"

_turn = threading.Lock()  # two tuners would disturb each other's timing


class Tuning:
    """The file is no target: it is a source, which `scons -c` must leave alone."""

    def __init__(
        self, context: JobContext, label: str, src: str, attributes: Mapping[str, Json], files: Mapping[str, Node]
    ):
        self._context, self._label, self._src, self._attributes = context, label, src, attributes
        env, action = context.env, SCons.Action.Action(self._run, strfunction=lambda *_, **__: f"netbake tune {label}")
        # It starts from the imported model, so sources that are generated or downloaded need no finding again.
        imported = [files[key] for key in ("graph", "kernels", "weights", "calibrated")]
        alias = env.Alias(f"{ALIAS} {context.folder}/{attributes['name']}", imported, action)
        env.AlwaysBuild(alias)
        env.Alias(ALIAS, alias)

    def _arguments(self) -> list[str]:
        context, origin, attributes = self._context, self._context.origin, self._attributes
        plugins = [origin.find(origin.name_of(plugin)) for plugin in attributes.get("plugins", ())]
        plain = ("name", "threads", "optimize", "max_arena_bytes", "max_param_bytes")
        return [
            f"--output={origin.name_of(attributes['tuning'])}",
            f"--imported={context.folder.get_abspath()}",
            *(f"--target={target}" for target in context.targets),
            *(f"--plugins={plugin.rfile().get_abspath()}" for plugin in plugins if plugin is not None),
            *(f"--{key.replace('_', '-')}={attributes[key]}" for key in plain if attributes.get(key) is not None),
            *words(origin.env, "tune $NETBAKE_TUNEFLAGS")[1:],
            *split_words(os.environ.get("NETBAKE_TUNEFLAGS", "")),
            "--",
            origin.name_of(self._src),
        ]

    def _run(self, target: Sequence[Node], source: Sequence[Node], env: Env) -> None:
        context = self._context
        toolchain = {
            "CC": join_words(context.toolchain.cc),
            "LDFLAGS": join_words(words(context.env, "ld $LINKFLAGS")[1:]),
        }
        variables = {**toolchain, "CFLAGS": "", "PATH": search_path(context.env)}
        with _turn:
            if context.compiler.workers.run_command(["tune", *self._arguments()], variables):
                raise RuleError(f"tuning {self._label} stopped, for the reason above")
