"""Reads a spec, and the files of blocks that it includes."""

from __future__ import annotations

from pathlib import Path

from netbake.errors import NetbakeError, blame
from netbake.frontend import limits
from netbake.frontend.files import Locate, Reference, Role, find, show
from netbake.frontend.spec.document import Fields, Text, describe
from netbake.frontend.spec.parsing import parse
from netbake.frontend.spec.schema import VERSION, Block, LayerKeys, Spec, reference
from netbake.frontend.spec.validation import validate

_FOR_LAYERS_ONLY = ("weights", "blocks", "include", "opset")


def read_spec(src: str, locate: Locate) -> Spec:
    """The spec of a whole model."""
    spec, document = _read(src, locate)
    if spec.import_ is not None and not spec.layers:
        for key in _FOR_LAYERS_ONLY:
            if key in spec.model_fields_set:
                cause = f'a spec with "import" cannot have "{key}", unless it also has "layers"'
                raise NetbakeError(cause, place=document.place_of(key))
    elif not spec.layers:
        raise NetbakeError('a spec needs "layers" or "import"', place=document.place_of("layers"))
    elif not spec.inputs and spec.import_ is None:
        hint = "For example, `inputs: {x: {shape: [1, 16]}}`."
        raise NetbakeError('a spec with layers needs "inputs"', place=document.place_of("inputs"), hint=hint)
    return spec


def named_files(file: Reference, locate: Locate, *, only_includes: bool) -> list[tuple[Reference, Role]]:
    spec, _ = _read(file, locate)
    named: list[tuple[Text | Fields, Role]] = [(included, "include") for included in spec.include]
    if not only_includes:
        named += [(shard, "weights") for shard in spec.weights]
        if spec.import_ is not None:
            named.append((spec.import_, "model"))
    return list(dict.fromkeys((reference(file, written), role) for written, role in named))


def read_blocks(spec: Spec, src: str, locate: Locate) -> dict[str, Block]:
    """The blocks of a spec and of every file that it reaches through `include`."""
    blocks: dict[str, Block] = {}
    places: dict[str, str] = {}
    done: set[Path] = set()

    def identity(file: Reference) -> Path:
        """Through ".." and links, one file has many names."""
        path = find(file, locate)
        return path.parent.resolve() / path.name

    def visit(spec: Spec, referrer: Reference, chain: dict[Path, Reference]) -> None:
        for written in spec.include:
            file = reference(referrer, written)
            with blame(place=written.place):
                if (path := identity(file)) in chain:
                    cycle = [*chain.values(), file][list(chain).index(path) :]
                    raise NetbakeError(f"include cycle: {' -> '.join(map(show, cycle))}")
                if len(chain) > limits.NESTING:
                    raise NetbakeError(f"includes nest past the limit of {limits.NESTING} levels")
                if path not in done:
                    done.add(path)
                    visit(_read(file, locate)[0], file, {**chain, path: file})
        for name, block in spec.blocks.items():
            if name in blocks:
                hint = f"The first is at {places[name]}."
                raise NetbakeError(f'the block "{name}" is defined twice', place=name.place, hint=hint)
            for argument in block.args:
                if argument in LayerKeys.key_names():
                    cause = f'an argument cannot be called "{argument}", which is a key of every layer'
                    raise NetbakeError(cause, place=argument.place)
            blocks[name], places[name] = block, name.place

    visit(spec, src, {identity(src): src})
    return blocks


def _read(file: Reference, locate: Locate) -> tuple[Spec, Fields]:
    path, shown = find(file, locate), show(file)
    if path.stat().st_size > limits.SPEC_BYTES:
        raise NetbakeError(f"the file is past the limit of {limits.SPEC_BYTES:,} bytes for a spec", place=shown)
    document = parse(path.read_bytes(), shown)
    if document is None:
        raise NetbakeError("the spec is empty", place=shown)
    if not isinstance(document, Fields):
        cause = f'a spec must be a mapping with keys such as "layers" or "import", but this is {describe(document)}'
        raise NetbakeError(cause, place=document.place)
    # Before the other keys, which a later version may have changed.
    if (version := document.get("version")) is not None and version != str(VERSION):
        cause = f"this netbake reads version {VERSION} of the spec format, not {describe(version)}"
        raise NetbakeError(cause, place=version.place, hint="The key is the format's version, not the model's.")
    return validate(Spec, document), document
