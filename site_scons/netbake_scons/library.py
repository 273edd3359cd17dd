"""ModelLibrary: a model as an archive and a header."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping
from typing import Any

import SCons.Action
import SCons.Node
import SCons.Node.FS

from netbake.worker import Json
from netbake_scons.errors import RuleError, blame
from netbake_scons.internals import Node, gate, signature
from netbake_scons.labels import Rule
from netbake_scons.origin import Origin, private_folder
from netbake_scons.steps import JobContext
from netbake_scons.toolchain import archive_name
from netbake_scons.tuning import Tuning


class LibraryNodes(SCons.Node.NodeList):  # type: ignore[misc]
    """What ModelLibrary returns. `params` is None unless they are external."""

    archive: Node
    header: Node
    report: Node
    params: Node | None

    @staticmethod
    def of(archive: Node, header: Node, report: Node, params: Node | None) -> LibraryNodes:
        nodes = LibraryNodes([archive, header, report, *([] if params is None else [params])])
        nodes.archive, nodes.header, nodes.report, nodes.params = archive, header, report, params
        return nodes


class Library(Rule):
    """The compiler checks the attributes and says what the jobs are, so a new attribute needs nothing here."""

    kind = "ModelLibrary"

    def __init__(self, origin: Origin, name: str, src: Any, *, manual: bool = False, **attributes: Any) -> None:
        super().__init__(origin, name, manual)
        self.attributes = {"name": name, **{key: plain(value) for key, value in attributes.items()}}
        self.context = context = JobContext(origin, origin.directory)
        described = context.compiler.ask(
            "describe", self.folder.get_abspath(), attributes=self.attributes, src=one_file("src", src)
        )
        context.target, self.threads = described["target"], described["threads"]
        self._archive = {"archive": archive_name(origin.env, name)}
        written = {node for job in described["jobs"] for node in self._declare(job)}

        files = {key: origin.directory.Entry(path) for key, path in (described["files"] | self._archive).items()}
        params = files["params"] if files["params"] in written else None
        self.result: LibraryNodes = LibraryNodes.of(files["archive"], files["header"], files["report"], params)
        self.result.archive.attributes.shared = True  # or SCons would not link it into a shared library

        self._plan = files["plan"]
        private_folder(self.folder, files["objects"].name)
        for node in (self.result.archive, self.result.report):
            node.add_dependency([gate("the kernels", [node], [self._plan], functools.partial(self._objects, node))])
        self.result.archive.add_prerequisite([self.result.report])  # so that building a program also reports its models
        self.publish(self.result)
        origin.clean_with([self.result.archive], origin.downloads())
        if self.attributes.get("tuning") and not manual:
            Tuning(context, self.label, one_file("src", src), self.attributes, files)

    def _declare(self, job: Json) -> list[Node]:
        """The archive is named as the environment's are."""
        return self.context.declare({**job, "writes": self._archive} if job["step"] == "archive" else job)

    def _objects(self, reader: Node) -> list[Node]:
        """Declares the kernels' targets, and gives what the archive or the report reads."""
        try:
            with blame(self.origin.place):
                about, folder = self.folder.get_abspath(), self.context.folder.get_abspath()
                jobs = self.context.compiler.ask(
                    "kernel_jobs", about, signature(self._plan), attributes=self.attributes, folder=folder
                )
        except RuleError:
            if SCons.Action.execute_actions:
                raise
            return []  # a dry run has left the plan unmade
        [own] = [job for job in jobs if reader in self._declare(job)]
        return self.context.reads(own)


def one_file(attribute: str, value: Any) -> str:
    """A path, a node, or the list of one node that a builder returns."""
    files = plain(value)
    file = files[0] if isinstance(files, list) and len(files) == 1 else files
    if not isinstance(file, str) or not file:
        raise RuleError(f"{attribute} must be one file, not {files!r}")
    return file


def plain(value: Any) -> Json:
    """An attribute as JSON can hold it. Whatever else it may be is left as text, for the compiler to judge."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case SCons.Node.FS.Base():
            return value.get_abspath()
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case SCons.Node.NodeList() if len(value) == 1:
            return plain(value[0])
        case list() | tuple() | SCons.Node.NodeList():
            return [*map(plain, value)]
    return operator.index(value) if hasattr(value, "__index__") else str(value)
