"""Runs a model's plugins afresh for each job, so that what they register lasts for that job alone."""

from __future__ import annotations

import importlib
import itertools
import sys
import traceback
import types
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path

from netbake.errors import NetbakeError
from netbake.frontend import Locate
from netbake.scopes import Scopes, isolated

_numbers = itertools.count()
_active: Scopes[Plugins] = Scopes()


class Plugins:
    """Finds the modules that plugins import from the user's own folders, so that those run afresh too."""

    def __init__(self, files: Sequence[str], folders: Sequence[str]) -> None:
        self.files, self.folders = files, folders
        self.modules: dict[str, str] = {}  # the file of each, and of each plugin

    def find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [*sys.path, *self.folders] if path is None else path)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """For `sys.meta_path`. What other code imports meanwhile is left to Python."""
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if next((caller for caller in callers if not caller.startswith("importlib")), "") not in self.modules:
            return None
        if is_part_of_python(name) or (spec := self.find(name, path)) is None or library_folder(name, spec):
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.loader.path)
        self.modules[name] = spec.origin or ""
        return spec


class _FreshLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        """Cached bytecode would miss an edit within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


def is_part_of_python(name: str) -> bool:
    """The compiler counts too: its fingerprint covers it."""
    return name.partition(".")[0] in {*sys.stdlib_module_names, "netbake", "__main__"}


def library_folder(name: str, spec: ModuleSpec) -> Path | None:
    """The folder into which pip installed the module, unless it is the user's own."""
    folder = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parents[name.count(".")]
    return folder if any(folder.glob("*.dist-info")) else None


@contextmanager
def plugged_in(files: Sequence[str], locate: Locate) -> Iterator[Plugins]:
    """An error in a plugin's code, now or when the compiler calls it, is reported at the plugin's line."""
    if files and (plugins := _active.innermost) and plugins.files == [*files]:
        yield plugins
        return
    paths = {file: locate(file) for file in files}
    plugins = Plugins([*files], [str(path.absolute().parent) for path in paths.values()])
    with ExitStack() as stack:
        for manager in (isolated(), _active.entered(plugins), _blaming(plugins.modules.values())):
            stack.enter_context(manager)
        if files:
            stack.enter_context(_importing(plugins))
        for file, path in paths.items():
            module = types.ModuleType(f"netbake_plugin_{next(_numbers)}")
            module.__file__, plugins.modules[module.__name__] = str(path), file
            sys.modules[module.__name__] = module  # where dataclasses and typing look for it
            exec(compile(_source(file, path), file, "exec", dont_inherit=True), vars(module))
        yield plugins


@contextmanager
def _importing(plugins: Plugins) -> Iterator[None]:
    """Afterwards nothing is left of their modules, nor of the folders that they put on the path."""
    before = set(sys.path)
    importlib.invalidate_caches()
    sys.meta_path.insert(0, plugins)
    try:
        yield
    finally:
        sys.meta_path.remove(plugins)
        sys.path[:] = [folder for folder in sys.path if folder in before]
        for name in plugins.modules:
            sys.modules.pop(name, None)


def _source(file: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NetbakeError(f'cannot read the plugin "{file}": {error.strerror}') from None


@contextmanager
def _blaming(files: Collection[str]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if frame.f_code.co_filename in files]
        if isinstance(error, SyntaxError) and error.filename in files:
            raise NetbakeError(error.msg, place=f"{error.filename}:{error.lineno}") from None
        if not places:
            raise
        if not isinstance(error, NetbakeError):
            raise NetbakeError(f"{type(error).__name__}: {error}", place=places[-1]) from error
        if error.place:
            error.hint = f"{error.hint}\nIt comes from the plugin, at {places[-1]}.".strip()
        error.place = error.place or places[-1]
        raise
