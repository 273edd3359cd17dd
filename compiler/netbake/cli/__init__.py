"""The `netbake` command. Each subcommand is a function in a file of its own.

Those functions import the compiler when they run, so that `--help` loads neither NumPy, ONNX nor LLVM.
"""

from __future__ import annotations

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import netbake
from netbake.cli.cache import cache
from netbake.cli.cmake_dir import cmake_dir
from netbake.cli.compare import compare
from netbake.cli.compile import compile
from netbake.cli.init import init
from netbake.cli.inspect import inspect
from netbake.cli.terminal import reporting
from netbake.cli.tune import tune
from netbake.worker import prepare_process

COMMANDS = (init, inspect, compile, compare, tune, cache, cmake_dir)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # usage errors quote what the user typed
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in COMMANDS:
    app.command(no_args_is_help=command not in (cache, cmake_dir))(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"netbake {netbake.__version__}")
        raise typer.Exit


@app.callback()
def _netbake(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Compiles neural networks ahead of time, into a header and a static library."""


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # the process is ours
        prepare_process()
        atexit.register(gc.freeze)  # so that Python does not search all objects for cycles as it ends
    # Build tools stop their commands with SIGTERM. Unwinding removes the temporary files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with reporting():
            app(arguments, prog_name="netbake")
    finally:
        signal.signal(signal.SIGTERM, before)
