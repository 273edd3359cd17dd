"""netbake init"""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from netbake.cli.build_files import BUILD_FILES, BuildSystem, Language
from netbake.cli.flags import attribute_flags, options_for
from netbake.cli.terminal import plain
from netbake.errors import NetbakeError, blame, warn
from netbake.files import relative
from netbake.frontend.files import is_spec


@attribute_flags("name", "dims")
def init(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx or .tflite file, or a spec.", readable=False)
    ],
    folder: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where the files go.")] = Path(),
    build_system: Annotated[BuildSystem, typer.Option(help="What builds the project.")] = BuildSystem.SCONS,
    language: Annotated[Language, typer.Option(help="The language of the program.")] = Language.C,
    **attributes: Any,
) -> None:
    """Start a project: write a spec, a build file and a program that runs the model.

    Dimensions that the model leaves open get a range or a size that it accepts. A decoder's caches become state, and so
    do an input and an output that match in name and shape. Each is marked as a guess. No file is overwritten.
    """
    from netbake import frontend
    from netbake.cli.demo import write_main
    from netbake.cli.guess import guess_spec
    from netbake.driver.pipeline import Driver
    from netbake.driver.quantization import quantize_with

    options = options_for(model, attributes)
    name, dims, files = options.name, options.dims, {}
    build_file = BUILD_FILES[build_system]
    src = relative(model.parent.resolve() / model.name, folder.resolve())
    with blame(place=str(model)):
        needs_spec = not is_spec(src)
    _refuse_to_overwrite(folder, [*[f"{name}.yaml"] * needs_spec, build_file.name, *build_file.hides, language.main])
    if needs_spec:
        draft, graph = guess_spec(model, dims)
        files[f"{name}.yaml"] = draft.text(src)
        src, dims = f"{name}.yaml", {}
        for guess in draft.guesses:
            warn(f"{folder / src}: guessed {guess}")
        for before, after in draft.alike.items():
            warn(f'{folder / src}: "{before}" and "{after}" have one shape; if they are state, uncomment their pair')
    else:
        path, locate = model.as_posix(), Driver().locate
        imported, asked = frontend.import_with_quantization(path, dims=dims, quantize={}, locate=locate)
        graph = (imported if asked is None else quantize_with(imported.graph, asked.settings)).graph
    files[build_file.name] = build_file.write(name, src, dims, language)
    files[language.main] = write_main(name, graph, language)
    _create(folder, files)
    print(plain(f"Wrote {', '.join(str(folder / file) for file in files)}."))
    change_folder = f"cd {shlex.quote(str(folder))} && " * (folder != Path())
    print(plain(f"To build and run: {change_folder}{build_file.command.format(name=name)}"))


def _refuse_to_overwrite(folder: Path, files: Iterable[str]) -> None:
    if taken := [str(folder / file) for file in files if os.path.lexists(folder / file)]:
        raise NetbakeError(f"init will not replace {', '.join(taken)}", hint="Choose another folder with -o.")


def _create(folder: Path, files: Mapping[str, str]) -> None:
    """Makes all of the files, or none."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as undo:
        for name, text in files.items():
            with (folder / name).open("xb") as file:
                undo.callback((folder / name).unlink)
                file.write(text.encode())
        undo.pop_all()
