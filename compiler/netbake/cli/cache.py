"""netbake cache"""

from __future__ import annotations

from typing import Annotated

import typer
from rich.filesize import decimal

from netbake.cli.terminal import plain
from netbake.driver.cache import StepCache, parse_size


def cache(
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Trim it to this, such as 2G, least recently used first.")
    ] = None,
) -> None:
    """Show the step cache, or trim it.

    NETBAKE_CACHE names its folder, and NETBAKE_CACHE_SIZE the size to which builds keep it.
    """
    steps = StepCache()
    if max_size is not None:
        steps.trim(parse_size(max_size, "--max-size"))
    sizes = [size for _, size in steps.files()]
    print(plain(f"{steps.folder}: {decimal(sum(sizes))} in {len(sizes):,} files, of at most {decimal(steps.limit)}"))
