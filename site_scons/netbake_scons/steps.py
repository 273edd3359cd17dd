"""Makes each of the compiler's jobs an ordinary SCons target."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import SCons.Action
import SCons.Builder
import SCons.Util

from netbake.worker import Json
from netbake_scons.compiler import compiler_of
from netbake_scons.errors import RuleError, blame
from netbake_scons.internals import Env, Node, content_hash, gate, strict, verify
from netbake_scons.origin import Origin
from netbake_scons.sources import Sources, is_empty
from netbake_scons.toolchain import Toolchain, search_path

_LONGEST_SHOWN = 200


class JobContext:
    """Where a rule's jobs run. Their paths are relative to `folder`, and the user's to the rule's own directory."""

    def __init__(self, origin: Origin, folder: Node) -> None:
        self.origin, self.folder = origin, folder
        self.target: list[str] | None = None  # as the user gave it
        self.env, self.compiler = strict(origin.env), compiler_of(origin.env)

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return Toolchain(self.env)

    @functools.cached_property
    def targets(self) -> list[str]:
        return self.toolchain.resolve(self.target)

    def declare(self, job: Json, *, is_pinned: bool = False) -> list[Node]:
        """The job's targets. One that `is_pinned` checks its own result, which no setting or compiler can change."""
        targets = [self.folder.File(path) for path in job["writes"].values()]
        step = getattr(targets[0].attributes, "netbake_step", None)
        if step is None:
            step = Step(self, is_pinned)
            for target in targets:
                target.attributes.netbake_step = step
            SCons.Builder.Builder(action=step)(self.env, targets, self.reads(job))
            self.env.Local(targets)  # jobs and include paths do not look in a Repository
            verify(targets)
        step.take(job)
        if job["roles"] or job["request"]:
            requests = [self.folder.File(job["request"])] if job["request"] else []
            opening = gate("the files", targets, requests, lambda: step.sources.reach(targets, requests, self._fetch))
            self.env.Depends(targets, opening)
        return targets

    def reads(self, job: Json) -> list[Node]:
        return [self.folder.File(path) for path in SCons.Util.flatten([*job["reads"].values()])]

    def _fetch(self, job: Json) -> Node:
        [file] = JobContext(self.origin, self.origin.downloads()).declare(job, is_pinned=True)
        return file


def is_generated(node: Node) -> bool:
    return hasattr(node.attributes, "netbake_step")


class Step(SCons.Action.FunctionAction):  # type: ignore[misc]
    """SCons would sign a function's byte code, which misses what it calls and differs between Pythons."""

    def __init__(self, context: JobContext, is_pinned: bool) -> None:
        self.context, self._is_pinned = context, is_pinned
        self.execfunction = self._run
        SCons.Action._ActionAction.__init__(self, strfunction=self._announce)

    def take(self, job: Json) -> None:
        self.job, self.sources = job, Sources(self.context.origin, job)

    def get_presig(self, *arguments: Any, **keywords: Any) -> str:
        return str(self)

    def __str__(self) -> str:
        """The signature, which --debug=explain shows."""
        if self._is_pinned:
            return str(self.job["step"])
        with blame(self.context.origin.place):
            settings = {**self._settings(), "compiler": self.context.compiler.fingerprint}
            if settings.get("cc"):
                settings["cc_version"] = self.context.toolchain.describe()["identity"]
        return f"{self.job['step']}({', '.join(f'{key}={_brief(value)}' for key, value in settings.items())})"

    def _settings(self) -> dict[str, Json]:
        settings = {**self.job["settings"], **self.sources.names}
        if "target" in settings:
            settings["target"] = self.context.targets
        if "cc" in settings:  # only the `c` back end runs it, so no other target is built again for a flag
            settings["cc"] = self.context.toolchain.cc if self.context.targets[0].split()[0] == "c" else []
        return settings

    def _announce(self, target: Sequence[Node], source: Sequence[Node], env: Env) -> str:
        is_idle = self.job["request"] and is_empty(self.context.folder.File(self.job["request"]))
        return "" if is_idle else str(self.job["message"])

    def _run(self, target: Sequence[Node], source: Sequence[Node], env: Env) -> None:
        try:
            with blame(self.context.origin.place):
                job, folder = {**self.job, "settings": self._settings()}, self.context.folder.get_abspath()
                located, path = self.sources.located(), search_path(env)
                self.context.compiler.workers.call("run", job=job, folder=folder, located=located, path=path)
                self._check_unchanged(target)
        except RuleError as error:
            _partial_files.cache_clear()  # a worker that died has left one more
            sys.stderr.write(f"{error.errstr}\n")  # at the start of a line, where editors look for places
            raise RuleError("not built, for the reason above") from None
        finally:
            for file in (Path(node.get_abspath()) for node in target):
                for partial in _partial_files(file.parent):
                    if partial.name.startswith(f".{file.name}."):
                        partial.unlink(missing_ok=True)

    def _check_unchanged(self, targets: Sequence[Node]) -> None:
        """Otherwise the result would be recorded, and cached, under the signature of what the file held before."""
        for file in self.sources.files():
            if content_hash(file) != file.get_csig():
                for target in targets:
                    Path(target.get_abspath()).unlink(missing_ok=True)
                raise RuleError(f'"{file}" changed while it was being read', hint="Build again.")


@functools.cache
def _partial_files(folder: Path) -> list[Path]:
    """What killed jobs left. Listing a folder of kernels for each of them would take quadratic time."""
    return [*folder.glob(".*.partial")]


def _brief(value: Json) -> str:
    text = json.dumps(value, sort_keys=True)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:80]}...{hashlib.sha256(text.encode()).hexdigest()[:32]}"
