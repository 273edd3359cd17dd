"""Where the C runtime's sources are."""

import re
from pathlib import Path

_PREFACE = """\
/* The netbake runtime in one file, written by `netbake compile --runtime source`. Link it once, for all models.
 *
 * For the linker to drop what a program does not use, compile it with -ffunction-sections -fdata-sections, and link
 * with --gc-sections.
 */
"""


def runtime_folder() -> Path:
    """Inside the package when it is installed, and at the top of a checkout."""
    package = Path(__file__).resolve().parent
    return package / "runtime" if (package / "runtime").is_dir() else package.parents[1] / "runtime"


def runtime_sources() -> list[Path]:
    return sorted(runtime_folder().glob("*.c"))


def runtime_as_one_file() -> str:
    """The text of netbake.c. The internal header is first, since its macros choose what system headers declare."""
    headers, seen = {path.name: path for path in runtime_folder().glob("*.h")}, set[Path]()

    def included(line: re.Match[str]) -> str:
        return text_of(headers[line[1]]) if line[1] in headers else line[0]

    def text_of(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        return re.sub(r'^#include "(.+)".*\n', included, path.read_text("utf-8"), flags=re.MULTILINE)

    return "\n".join([_PREFACE, *map(text_of, [headers["netbake_internal.h"], *runtime_sources()])])


def functions_of(source: Path) -> list[str]:
    """Those that it defines for other files. An archive's index needs them, and objects come in too many formats."""
    definitions = re.findall(r"^(?!static)\w[\w *]*\b(netbake_\w+)\([^;{]*\{", source.read_text("utf-8"), re.MULTILINE)
    return [*dict.fromkeys(definitions)]
