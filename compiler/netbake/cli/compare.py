"""netbake compare"""

from __future__ import annotations

import math
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from netbake.cli.flags import Spec, attribute_flags, options_for
from netbake.cli.terminal import plain
from netbake.errors import NetbakeError
from netbake.target.toolchain import split_command


@attribute_flags(but=["params", "trace", "profile", "max_arena_bytes", "max_param_bytes", "dump"])
def compare(
    spec: Spec,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="ModelTest's .npz. The default is seeded inputs.")
    ] = None,
    rtol: Annotated[float, typer.Option(metavar="NUMBER", help="The error allowed, over the largest value.")] = 1e-4,
    atol: Annotated[float, typer.Option(metavar="NUMBER", help="The error allowed besides.")] = 0.0,
    runner: Annotated[str, typer.Option(metavar="COMMAND", help="What runs the test programs, such as qemu-arm.")] = "",
    **attributes: Any,
) -> None:
    """Find the first layer at which compiled code departs from the evaluator, or that from ONNX Runtime.

    Use it when a ModelTest fails, with the attributes of the test and of its model. It builds with $CC, $CFLAGS and
    $LDFLAGS.
    """
    from netbake.run.tester import Tester

    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise NetbakeError("--rtol and --atol take numbers from 0 up")
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        tester = Tester(options_for(spec, attributes), Path(folder), split_command(runner), rtol, atol)
        tester.compare(spec.as_posix(), data, lambda line: print(plain(line), flush=True))
