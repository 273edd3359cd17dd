"""netbake compile"""

from __future__ import annotations

import enum
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from netbake.cli.depfile import make_rules
from netbake.cli.flags import Spec, attribute_flags, options_for
from netbake.cli.terminal import plain
from netbake.driver.jobs import Job, files_of, runtime_job
from netbake.driver.pipeline import Driver, Options, compile_source
from netbake.errors import NetbakeError
from netbake.files import move, normalized, replacing, write_text
from netbake.runtime_files import runtime_as_one_file, runtime_folder
from netbake.target.linkable import check_linkable
from netbake.target.machine import parse


class Runtime(enum.StrEnum):
    ARCHIVE = "archive"
    SOURCE = "source"


@attribute_flags()
def compile(
    spec: Spec,
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where the files go.")],
    depfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List the files that were read, for Make or Ninja.")
    ] = None,
    stamp: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Touch this after each run, and make it the depfile's target.")
    ] = None,
    runtime: Annotated[
        Runtime, typer.Option(metavar="archive|source", help="Compile the runtime, or write it as netbake.c.")
    ] = Runtime.ARCHIVE,
    check_target: Annotated[
        bool, typer.Option("--check-target", help="With --runtime source too, fail if $CC cannot link the target.")
    ] = False,
    verbose: Annotated[bool, typer.Option("-v", "--verbose", help="Print each step that runs.")] = False,
    **attributes: Any,
) -> None:
    """Write a model's archive and header, for Make, CMake or an IDE.

    DIR gets libNAME.a, NAME.netbake.h, NAME.netbake.json, and the runtime: netbake.h and libnetbake.a, which $CC
    compiles with $CFLAGS. With --runtime source and --target, it needs no C compiler. A run that fails changes nothing
    there, and a file whose bytes stay the same keeps its time.
    """

    def announce(job: Job) -> None:
        if verbose and job.message:
            print(plain(job.message), flush=True)

    options, driver = options_for(spec, attributes), Driver(announce=announce)
    if check_target or runtime is Runtime.ARCHIVE:
        _check_target(options, driver, runtime)
    files = files_of(options.name)
    # On the same file system as the folder, so that renaming moves the files in.
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise NetbakeError(f'"{nearest}" is not a folder')
    with tempfile.TemporaryDirectory(prefix=".netbake-", dir=nearest) as temporary:
        stage = Path(temporary)
        products = compile_source(spec, options, stage, driver)
        made = _write_runtime(runtime, stage, driver)
        made += [products.header, products.report, *filter(None, [products.params])]
        if options.dump:
            made += [path for path in (stage / files.folder).rglob("*") if path.suffix in (".txt", ".ll", ".c")]
        # The archive is what build tools look at, so it goes last: an interrupted run is run again.
        moves = [(path, folder / path.relative_to(stage)) for path in (*made, products.archive)]
        if _is_for_microsoft(options, driver, runtime):
            moves = [(path, place.with_name(re.sub(r"^lib(.*)\.a$", r"\1.lib", place.name))) for path, place in moves]
        read = [*dict.fromkeys(Path(normalized(file)) for file in driver.read)]  # Ninja takes ".." as text
        _check_places([*(place for _, place in moves), *filter(None, [depfile, stamp])], read)
        if depfile is not None:
            rules = os.fsencode(make_rules(stamp or moves[-1][1], read))
            if not depfile.is_file() or depfile.read_bytes() != rules:
                with replacing(depfile) as path:
                    path.write_bytes(rules)
        for path, place in moves:
            if not place.is_file() or not filecmp.cmp(path, place, shallow=False):
                place.parent.mkdir(parents=True, exist_ok=True)
                move(path, place)
    if stamp is not None:
        write_text(stamp, "")


def _check_target(options: Options, driver: Driver, runtime: Runtime) -> None:
    if not options.target:
        return
    targets = driver.targets(tuple(options.target))
    try:
        check_linkable(targets, driver.toolchain)
    except NetbakeError as error:
        if runtime is Runtime.ARCHIVE:
            error.hint += "\nWith --runtime source, you compile the runtime yourself, and netbake needs no C compiler."
        raise


def _is_for_microsoft(options: Options, driver: Driver, runtime: Runtime) -> bool:
    """Whether archives are named as its linker expects. A GCC-style compiler's libnetbake.a keeps that name."""
    if driver.toolchain.is_cl or runtime is Runtime.ARCHIVE:
        return driver.toolchain.is_cl
    target = parse(driver.targets(tuple(options.target or ()))[0])
    return "-msvc" in (driver.toolchain.machine if target.kind == "c" else target.machine.triple)


def _write_runtime(form: Runtime, folder: Path, driver: Driver) -> list[Path]:
    header = Path(shutil.copyfile(runtime_folder() / "include" / "netbake.h", folder / "netbake.h"))
    if form is Runtime.SOURCE:
        write_text(folder / "netbake.c", runtime_as_one_file())
        return [header, folder / "netbake.c"]
    driver.run([job := runtime_job()], folder)
    return [header, folder / job.writes["library"]]


def _check_places(places: Iterable[Path], read: Iterable[Path]) -> None:
    sources = {path.resolve() for path in read}
    for place in places:
        if place.is_dir() or place.resolve() in sources:
            raise NetbakeError(f'cannot write "{place}", which is {"a folder" if place.is_dir() else "a source"}')
