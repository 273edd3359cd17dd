"""Where a rule was called, and the folders that belong to it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from netbake.files import relative
from netbake_scons.errors import callers_place
from netbake_scons.internals import Env, Node, known_node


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

    def name_of(self, written: str) -> str:
        """The compiler knows a file by its path from the top of the sources, which no variant or checkout changes."""
        top, variant, source = self._folders()
        text = self.env.subst(written)
        path = Path(os.path.normpath(top / text[1:].lstrip("/\\") if text.startswith("#") else source / text))
        if path.is_relative_to(variant):
            path = source / path.relative_to(variant)
        is_elsewhere = Path(text).is_absolute() and not path.is_relative_to(top)
        return path.as_posix() if is_elsewhere else relative(path, top)

    def find(self, name: str) -> Node | None:
        """The variant's file if a rule makes it, and else the source itself, which spares a copy."""
        env, (top, variant, source) = self.env, self._folders()
        path = os.path.normpath(top / name)
        twin = variant / relative(path, source)
        for node in (known_node(env, str(twin)), known_node(env, path)):
            if node is not None and (node.has_explicit_builder() or node.side_effect):
                return node.disambiguate()
        try:
            node = env.fs.File(path).srcnode()
        except TypeError:  # it is a directory, or lies below a file
            return None
        return node if node.is_derived() or node.rexists() else None

    def _folders(self) -> list[Path]:
        return [Path(node.get_abspath()) for node in (self.env.fs.Top, self.directory, self.source_directory)]


def private_folder(parent: Node, name: str) -> Node:
    """A folder whose files are built only for targets that need them.

    Otherwise `scons .` would also run what is manual, and could reach a file before a gate has given it a builder.
    """
    folder = parent.Dir(name)
    parent.add_ignore([folder])
    return folder
