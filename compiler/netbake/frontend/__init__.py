"""Reads specs, weights files and ONNX models into a graph.

Workers start often, so this package loads NumPy, pydantic and onnx only when a call needs them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from netbake.errors import NetbakeError, blame
from netbake.frontend.files import Download, Locate, Reference, Role, fetch, find, is_spec, resolve, show

if TYPE_CHECKING:
    from netbake.graph.builder import ImportedModel

__all__ = ["Download", "Locate", "Reference", "Role", "fetch", "import_model", "references"]


def references(file: Reference, role: str, locate: Locate) -> list[tuple[Reference, Role]]:
    """The files that one file names directly, with their roles. It reads none of them: they may not be built yet.

    A missing or faulty file names nothing. `import_model` reports it, at the line that led there.
    """
    try:
        if role == "source":
            role = "spec" if is_spec(show(file)) else "onnx"
        if role == "onnx":
            from netbake.frontend.onnx import external_files, read_model

            return [(resolve(file, name), "data") for name in external_files(read_model(find(file, locate)))]
        if role in ("spec", "include"):
            from netbake.frontend.spec.reader import named_files

            return named_files(file, locate, only_includes=role == "include")
    except NetbakeError:
        pass
    return []


def import_model(src: str, *, dims: Mapping[str, int], locate: Locate) -> ImportedModel:
    """The graph of a spec or an ONNX file. `dims` override the spec's."""
    from netbake.frontend.interface import import_spec
    from netbake.frontend.spec.reader import read_spec
    from netbake.frontend.spec.schema import Spec

    with blame(place=src):
        return import_spec(read_spec(src, locate) if is_spec(src) else Spec(), src, dims, locate)
