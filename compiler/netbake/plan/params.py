"""Lays a model's parameters end to end, and names them."""

from __future__ import annotations

import collections
import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from netbake.errors import NetbakeError
from netbake.passes.codec import to_json
from netbake.passes.recipe import Recipe
from netbake.target import Target
from netbake.te import Tensor, dtypes
from netbake.te.view import Slab, View

# A file of external parameters starts with a header, and offsets count from the start of the file.
FILE_HEADER_BYTES = 64
FILE_CHECKSUM_BYTES = 4  # at its end, where runs do not look

# How far code reaches for its data under the default code model.
_REACH = {"aarch64": 1 << 32, "arm64": 1 << 32, "s390x": 1 << 32}
_USUAL_REACH = 1 << 31
_LEFT_FOR_THE_PROGRAM = 1 << 27

# Parameters are made and written this much at a time. ResNet-18's take 0.24 s from 0.5 to 2 MB, and 0.34 s whole.
_SLAB_BYTES = 1 << 20


class Param(NamedTuple):
    """What `recipe` gives, stored through `view` at `offset` bytes into the parameters."""

    tensor: Tensor
    recipe: Recipe
    view: View
    offset: int

    @property
    def nbytes(self) -> int:
        return self.view.span * dtypes.size_of(self.tensor.dtype)

    @property
    def slabs(self) -> list[Slab]:
        return self.view.slabs(self.tensor.shape, _SLAB_BYTES // dtypes.size_of(self.tensor.dtype))

    @property
    def is_derived(self) -> bool:
        """Whether it holds anything but one weight's own values."""
        return not isinstance(self.recipe, str)


@dataclass(frozen=True)
class Storage:
    """Where the parameters go: the attributes `params` and `section` of ModelLibrary."""

    params: str = "linked"
    section: str | None = None

    def __post_init__(self) -> None:
        if self.section is None:
            return
        if self.is_external:
            raise NetbakeError('section places linked parameters, so it cannot go with params="external"')
        if not re.fullmatch(r"[\w.$-]+(,[\w.$-]+)?", self.section, re.ASCII):
            raise NetbakeError(f"section={self.section!r} is not the name of a section", hint='Try ".weights".')
        if re.match(r"\.([lst]?bss|tdata|noinit)(\.|$)", self.section):
            raise NetbakeError(f'the section "{self.section}" cannot hold constants', hint='Try ".weights".')

    @property
    def is_external(self) -> bool:
        return self.params == "external"


class ParamLayout:
    """Equal values in an equal layout are stored once."""

    def __init__(self, storage: Storage, target: Target) -> None:
        self._params: dict[str, Param] = {}
        self._end = FILE_HEADER_BYTES if storage.is_external else 0
        self._alignment = target.core.vector_bytes  # so that no vector straddles two cache lines

    def offset_of(self, tensor: Tensor, recipe: Recipe, view: View) -> int:
        identity = json.dumps([to_json(recipe), view.simplified().dims])
        if identity not in self._params:
            self._end += -self._end % max(self._alignment, dtypes.size_of(tensor.dtype))
            self._params[identity] = Param(tensor, recipe, view, self._end)
            self._end += self._params[identity].nbytes
        return self._params[identity].offset

    def finish(self) -> tuple[Param, ...]:
        """Each takes the name of its largest weight. Later ones, and derived ones first, give way to "name#2", …."""
        params = list(self._params.values())
        stems = [_largest_weight(param.recipe, 0)[1] for param in params]
        weights, counts = set(stems), collections.Counter[str]()
        for number in sorted(range(len(params)), key=lambda n: params[n].is_derived):
            name = stem = stems[number]
            counts[stem] += 1
            while counts[stem] > 1 and (name := f"{stem}#{counts[stem]}") in weights:
                counts[stem] += 1
            tensor = params[number].tensor
            params[number] = params[number]._replace(tensor=Tensor(name, tensor.shape, tensor.dtype))
        return tuple(params)


def check_storage(size: int, storage: Storage, target: Target) -> None:
    """`size` is the bytes of all the parameters."""
    limit = _REACH.get(target.architecture, _USUAL_REACH) - _LEFT_FOR_THE_PROGRAM
    if not storage.is_external and size > limit:
        raise NetbakeError(
            f"the parameters take {size:,} bytes, but the target's code model can link only {limit:,}",
            hint='Use params="external", and map the file when the program starts.',
        )
    section, is_mach_o = storage.section, "apple" in target.triple
    if section and is_mach_o and not re.fullmatch(r"[^,]{1,16},[^,]{1,16}", section):
        hint = 'It is a segment and a section of up to 16 characters each, as in "__TEXT,__weights".'
        raise NetbakeError(f'"{section}" is not the name of a Mach-O section', hint=hint)


def _largest_weight(recipe: Recipe, size: int) -> tuple[int, str]:
    """Its size and name; the first among equals. A formula that reads no weight is a "table"."""
    if isinstance(recipe, str):
        return size, recipe
    sources = zip(recipe.sources, recipe.function.tensors, strict=False)
    found = [_largest_weight(source, tensor.size) for source, tensor in sources]
    return max(found, key=lambda weight: weight[0], default=(-1, "table"))
