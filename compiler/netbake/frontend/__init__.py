"""Reads specs, weights files, and ONNX and TFLite models into a graph.

Workers start often, so this package loads NumPy, pydantic, onnx and tflite only when a call needs them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError, blame
from netbake.frontend.files import Download, Locate, Reference, Role, fetch, find, is_spec, is_tflite, resolve, show

if TYPE_CHECKING:
    from netbake.frontend.quantization import Quantization
    from netbake.frontend.spec.document import Fields
    from netbake.graph.builder import ImportedModel

__all__ = ["Download", "Locate", "Reference", "Role", "fetch", "import_model", "import_with_quantization", "references"]


def references(file: Reference, role: str, locate: Locate) -> list[tuple[Reference, Role]]:
    """The files that one file names directly, with their roles. It reads none of them: they may not be built yet.

    A missing or faulty file names nothing. `import_model` reports it, at the line that led there.
    """
    try:
        if role == "source":
            role = "spec" if is_spec(show(file)) else "model"
        if role == "model" and not is_tflite(file, path := find(file, locate)):
            from netbake.frontend.onnx import external_files, read_structure

            return [(resolve(file, name), "data") for name in external_files(read_structure(path))]
        if role in ("spec", "include"):
            from netbake.frontend.spec.reader import named_files

            return named_files(file, locate, only_includes=role == "include")
    except NetbakeError:
        pass
    return []


def import_model(src: str, *, dims: Mapping[str, int | str], locate: Locate) -> ImportedModel:
    """The graph of a spec or a model's file, before any quantisation. `dims` override the spec's."""
    return _import(src, dims, locate)[0]


def import_with_quantization(
    src: str, *, dims: Mapping[str, int | str], quantize: Mapping[str, Any], locate: Locate
) -> tuple[ImportedModel, Quantization | None]:
    """Also says how to quantise it. `quantize` overrides the spec's."""
    with blame(place=src):
        if not quantize and not is_spec(src):
            return import_model(src, dims=dims, locate=locate), None
    from netbake.frontend.quantization import read_override, read_quantization

    override = read_override(quantize)
    model, written = _import(src, dims, locate)
    return model, read_quantization(written, override, src, model.graph)


def _import(src: str, dims: Mapping[str, int | str], locate: Locate) -> tuple[ImportedModel, Fields | None]:
    """Also gives the spec's `quantize`."""
    with blame(place=src):
        if not is_spec(src):
            from netbake.frontend.model_files import import_file

            return import_file(src, dims, locate), None
        from netbake.frontend.interface import import_spec
        from netbake.frontend.spec.reader import read_spec

        spec = read_spec(src, locate)
        return import_spec(spec, src, dims, locate), spec.quantize
