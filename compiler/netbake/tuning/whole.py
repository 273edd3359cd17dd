"""Builds and times the whole model. There a kernel meets the caches as its neighbours really leave them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netbake.autoschedule.records import Records, format_records
from netbake.driver.jobs import files_of, kernel_jobs, model_jobs
from netbake.driver.pipeline import Driver, Options
from netbake.te.dtypes import Array
from netbake.tuning import trials
from netbake.tuning.bench import Bench

# A build is faster if it wins all rounds but one, which luck does once in fifty times, and by this factor.
ROUNDS, MIN_GAIN = 9, 1.02


class WholeModel:
    """`folder` has the files of the steps up to `optimize`. Every build has the `fixed` records."""

    def __init__(
        self, options: Options, folder: Path, driver: Driver, fixed: Records, bench: Bench, timeout: float
    ) -> None:
        self._tuning, self._fixed = folder / "records.tuning", fixed
        self._options = dataclasses.replace(options, tuning=str(self._tuning), profile=True)
        self._folder, self._driver, self._bench, self._timeout = folder, driver, bench, timeout
        self._archives: dict[str, bytes] = {}

    def race(self, builds: Sequence[Records], rounds: int = ROUNDS) -> list[Array]:
        """For each set of records, the seconds by round and call."""
        texts = [format_records([*self._fixed.values(), *records.values()]) for records in builds]
        self._archives = {text: self._archives.get(text) or self._build(text) for text in dict.fromkeys(texts)}
        archives, timeout = [*self._archives.values()], self._timeout * len(self._archives) * (rounds + 1)
        seconds = np.array(self._bench.call(trials.race, self._options.name, archives, rounds, timeout=timeout))
        return [seconds[:, [*self._archives].index(text)] for text in texts]

    def _build(self, text: str) -> bytes:
        options, folder = self._options, self._folder
        self._tuning.write_bytes(text.encode())
        self._driver.run([job for job in model_jobs(options) if job.step not in ("optimize", "header")], folder)
        *kernels, archive = kernel_jobs(options, folder)
        # A kernel's files are named by its content, so those of an earlier build are still right.
        missing = [job for job in kernels if not all((folder / path).exists() for path in job.writes.values())]
        self._driver.run([*missing, archive], folder)
        return (folder / files_of(options.name).archive).read_bytes()


def is_clearly_faster(new: Array, old: Array) -> bool:
    """Both have a time for each round."""
    return bool(np.sum(new >= old) <= 1 and np.median(old - MIN_GAIN * new) > 0)
