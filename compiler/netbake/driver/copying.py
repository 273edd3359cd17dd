"""The steps that only copy bytes. They load no compiler, and are quicker to run again than to keep in a cache."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from netbake.files import replacing
from netbake.package.archive import write_archive
from netbake.runtime_files import runtime_folder


def archive(members: Sequence[Path], symbols: Sequence[Sequence[str]], archive: Path) -> None:
    write_archive(archive, dict(zip(members, symbols, strict=True)))


def copy_runtime(**copies: Path) -> None:
    for name, copy in copies.items():
        with replacing(copy) as path:
            path.write_bytes((runtime_folder() / name).read_bytes())
