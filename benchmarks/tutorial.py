"""Times the schedules of docs/tutorial.md beside the default one: python -m benchmarks.tutorial

It fails if the tutorial's last schedule has less than 80% of the default's speed.
"""

import contextlib
import functools
import io
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

import netbake
from benchmarks.timing import median_seconds, processor

PAGE = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"
SCHEDULES = ("naive", "vectorized", "tiled", "packed", "default")
MIN_SHARE = 0.8


def main() -> int:
    page: dict[str, Any] = {"__name__": "tutorial"}
    with contextlib.redirect_stdout(io.StringIO()):
        exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), page)
    arrays = page["left"], page["right"], np.empty_like(page["left"])
    runs = {name: functools.partial(netbake.build(page[name]), *arrays) for name in SCHEDULES}
    seconds = median_seconds(runs, rounds=7)

    print(f"{processor()}, one thread\n")
    print("| Schedule | Median, ms | GFLOP/s | Share of the default's speed |\n|---|---|---|---|")
    for name, time in seconds.items():
        gigaflops = 2 * page["size"] ** 3 / time / 1e9
        print(f"| `{name}` | {time * 1e3:.1f} | {gigaflops:.1f} | {seconds['default'] / time:.0%} |")
    return int(seconds["default"] / seconds["packed"] < MIN_SHARE)


if __name__ == "__main__":
    sys.exit(main())
