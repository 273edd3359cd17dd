"""Builds and times the whole model. There a kernel finds in the caches what its neighbours left."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netbake.autoschedule.records import Records, format_records
from netbake.driver.cache import digest
from netbake.driver.jobs import files_of, kernel_jobs, model_jobs
from netbake.driver.pipeline import Driver, Options
from netbake.files import write_text
from netbake.graph.ir import Graph
from netbake.te.dtypes import Array
from netbake.tuning.executor import Executor, Trial
from netbake.tuning.sizes import model_sizes

# A build is faster if it wins all rounds but one, which luck does once in fifty times, and by this factor.
ROUNDS, MIN_GAIN = 9, 1.02


class WholeModel:
    """`folder` has the files of the steps up to `optimize`. Every build has the `fixed` records."""

    def __init__(
        self,
        options: Options,
        graph: Graph,
        folder: Path,
        driver: Driver,
        fixed: Records,
        executor: Executor,
        timeout: float,
    ) -> None:
        self._options, self._fixed = dataclasses.replace(options, profile=True), fixed
        self._folder, self._driver, self._executor, self._timeout = folder, driver, executor, timeout
        self._archives: dict[str, bytes] = {}
        self._sizes = model_sizes(graph)
        self._weights: Array | None = None

    def time(self, builds: Sequence[Records], rounds: int = ROUNDS) -> list[Array]:
        """For each set of records, the seconds by round and call."""
        return [seconds[:, :-1] for seconds in self._run(builds, rounds)]

    def race(self, builds: Sequence[Records]) -> list[Array]:
        """For each set of records, the seconds of a whole run by round."""
        return [seconds[:, -1] for seconds in self._run(builds, ROUNDS)]

    def _run(self, builds: Sequence[Records], rounds: int) -> list[Array]:
        """The seconds by round and call, with those of the whole run last.

        A ranged model's are a weighted sum over several sizes. Each size has an equal part in it, and the first
        build's total is the geometric mean of its times.
        """
        texts = [format_records([*self._fixed.values(), *records.values()]) for records in builds]
        self._archives = {text: self._archives.get(text) or self._build(text) for text in dict.fromkeys(texts)}
        files = {f"model{number}.a": archive for number, archive in enumerate(self._archives.values())}
        timeout = self._timeout * len(files) * (rounds + 1) * len(self._sizes)
        trial = Trial("time_models", [self._options.name, [*files], rounds, self._sizes], timeout, files)
        by_size = np.array(self._executor.call(trial))
        if self._weights is None:  # they stay, so that all times can be compared
            totals = np.maximum(by_size[:, :, 0, :-1].sum(axis=-1).min(axis=0), 1e-9)
            self._weights = np.exp(np.log(totals).mean()) / totals / len(totals)
        seconds = np.einsum("rsbc,s->rbc", by_size, self._weights)
        return [seconds[:, [*self._archives].index(text)] for text in texts]

    def _build(self, text: str) -> bytes:
        write_text(tuning := self._folder / f"{digest(text)}.tuning", text)  # a driver's files must not change
        options, folder = dataclasses.replace(self._options, tuning=str(tuning)), self._folder
        jobs = [job for job in model_jobs(options) if job.step not in ("optimize", "calibrate", "header")]
        self._driver.run(jobs, folder)
        self._driver.run([job for job in kernel_jobs(options, folder) if job.step != "report"], folder)
        return (folder / files_of(options.name).archive).read_bytes()


def is_clearly_faster(new: Array, old: Array) -> bool:
    """Both have a time for each round."""
    return bool(np.sum(new >= old) <= 1 and np.median(old - MIN_GAIN * new) > 0)
