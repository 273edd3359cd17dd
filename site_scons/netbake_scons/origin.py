"""Where a rule was called, and the folders that belong to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from netbake_scons.errors import callers_place
from netbake_scons.internals import Env, Node


class Origin:
    """`directory` is that of the build file in its variant, and `place` the line of the call."""

    _first: ClassVar[Origin | None] = None

    def __init__(self, env: Env) -> None:
        self.env, self.directory, self.place = env, env.fs.getcwd(), callers_place()
        self.source_directory = self.directory
        while self.source_directory.srcnode() is not self.source_directory:
            self.source_directory = self.source_directory.srcnode()
        Origin._first = Origin._first or self

    @property
    def variant(self) -> Node:
        """The top of the variant, or else of the whole build."""
        directory = self.directory
        while directory is not None and not directory.srcdir:
            directory = directory.up()
        return directory or self.env.fs.Top

    def downloads(self) -> Node:
        """One folder serves all variants, so that a file is fetched once."""
        assert Origin._first is not None
        return private_folder(Origin._first.variant, "netbake.downloads")

    def clean_with(self, targets: Iterable[Node], *folders: Node) -> None:
        for target in targets:
            self.env.Clean(target, [*folders])


def private_folder(parent: Node, name: str) -> Node:
    """A folder whose files are built only for targets that need them.

    Otherwise `scons .` would also run what is manual, and could reach a file before a gate has given it a builder.
    """
    folder = parent.Dir(name)
    parent.add_ignore([folder])
    return folder
