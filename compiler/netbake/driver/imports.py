"""Lists the files that plugins import, which are inputs of a build just as the plugins are."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

from netbake.driver.plugins import Plugins, is_part_of_python, library_folder, plugged_in
from netbake.errors import NetbakeError
from netbake.frontend import Locate


class Imports(NamedTuple):
    files: list[str]  # also the missing ones that an import would have found
    were_loaded: bool  # by this process, earlier: the module may then differ from its file


def imported_files(files: Sequence[str], locate: Locate) -> Imports:
    """Running the plugins shows where they look. Reading them shows what their functions will import later."""
    with contextlib.ExitStack() as stack:
        plugins = Plugins(files, [str(locate(file).absolute().parent) for file in files])
        with contextlib.suppress(NetbakeError):  # the job reports it
            plugins = stack.enter_context(plugged_in(files, locate))
        pending = [name for file in files for name in _imported_names(locate(file), "")]
        pending += [name for name, file in plugins.modules.items() if file not in files]
        specs: dict[str, ModuleSpec | None] = {}
        found, were_loaded = set[Path](), False
        for name in (part for dotted in pending for part in _with_parents(dotted)):  # `pending` grows meanwhile
            if name in specs or is_part_of_python(name):
                continue
            parent, _, own = name.rpartition(".")
            folders = [*(getattr(specs[parent], "submodule_search_locations", None) or ())] if parent else None
            specs[name] = spec = plugins.find(own, folders) or (None if parent else _installed(name))
            if spec is None:
                found.update(Path(folder, f"{own}.py") for folder in (plugins.folders if folders is None else folders))
            elif library := library_folder(name, spec):
                # pip writes this list, with each file's hash, whenever it installs the package.
                found.update(library.glob(f"{name.partition('.')[0].lower()}-*.dist-info/RECORD"))
            elif spec.origin:
                were_loaded |= name in sys.modules and name not in plugins.modules
                pending += _imported_names(Path(spec.origin), name if spec.submodule_search_locations else parent)
            found.update([Path(spec.origin)] if spec and spec.origin else [])
    return Imports(sorted(str(path.absolute()) for path in found), were_loaded)


def _installed(name: str) -> ModuleSpec | None:
    """An editable installation has a finder of its own."""
    with contextlib.suppress(ImportError, ValueError):
        return spec if (spec := importlib.util.find_spec(name)) and spec.has_location else None
    return None


def _imported_names(file: Path, package: str) -> Iterator[str]:
    with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}".removesuffix(".*") for alias in node.names)


def _with_parents(name: str) -> list[str]:
    return [name.rsplit(".", count)[0] for count in range(name.count("."), -1, -1)]
