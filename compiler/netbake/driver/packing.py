"""The step that makes the parameters. With `import`, it is all that a retrained model runs, so it loads little."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from netbake.driver.weights import read_weights
from netbake.files import read_json, replacing
from netbake.package.params import Shells, write_external, write_object
from netbake.passes.codec import from_json
from netbake.passes.recipe import stored_slabs
from netbake.plan.params import Param
from netbake.te.dtypes import Array


def params(plan: Path, shells: Path, weights: Sequence[Path], params: Path, file: Path | None = None) -> None:
    """Writes the object `params`, and also the `file` if the plan's parameters are external."""
    listed = [from_json(Param, param) for param in read_json(plan)["params"]]
    around, loaders = Shells.from_json(read_json(shells)), read_weights(*weights)

    def values() -> Iterator[Array]:
        for param in listed:
            yield from stored_slabs(param.recipe, param.slabs, lambda name: loaders[name]())

    with replacing(params) as path:
        write_object(path, around, listed, values)
    if file is not None:
        with replacing(file) as path:
            write_external(path, around, listed, values)
