"""The step that makes the parameters. With `import`, it is all that a retrained model runs, so it loads little."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from netbake.driver.weights import read_weights
from netbake.files import read_json, replacing
from netbake.package.params import write_external, write_linked
from netbake.passes.codec import from_json
from netbake.passes.recipe import stored_slabs
from netbake.plan.plan import Plan
from netbake.target.universal import write_universal


def params(plan: Path, weights: Sequence[Path], params: Path, cc: Sequence[str] = (), file: Path | None = None) -> None:
    """Writes the object `params`, and also the `file` if the plan's parameters are external."""
    model, loaders = from_json(Plan, read_json(plan)), read_weights(*weights)

    def write(path: Path, part: Plan) -> None:
        values = (slab for p in part.params for slab in stored_slabs(p.recipe, p.slabs, lambda name: loaders[name]()))
        if part.storage.is_external:
            assert file is not None
            with replacing(file) as external:
                write_external(path, external, part, values, cc)
        else:
            write_linked(path, part, values, cc)

    with replacing(params) as path:
        write_universal(path, model.slices, write)
