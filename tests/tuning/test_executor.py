"""The worker that runs trials."""

import contextlib

import psutil
import pytest

import netbake
from netbake.plan.scheduling import solve
from netbake.tuning.builder import Setup
from netbake.tuning.executor import LocalExecutor, Trial
from netbake.tuning.trials import CorrectnessCheck, KernelSpec
from support import needs, systems
from support.builds import wait_until
from support.tuning import add_model, problems_of


@pytest.mark.thorough
def test_a_program_that_hangs_or_crashes_costs_one_trial_and_leaves_nothing_running(project):
    kernel = KernelSpec.of(solve(problems_of(add_model(project))[0], {}))
    script, note = project.folder / "runner.sh", project.folder / "pid"

    def trial(text, timeout=100):
        script.write_text(text)
        return executor.call(Trial("time_pair", [(kernel, kernel), 0, 1], timeout))

    with contextlib.closing(
        LocalExecutor(Setup(str(netbake.Target("native")), runner=["sh", str(script)]))
    ) as executor:
        with pytest.raises(netbake.NetbakeError, match="the runner crashed: Segmentation fault"):
            trial("kill -SEGV $$")
        with pytest.raises(netbake.NetbakeError, match="it took more than 3 seconds"):
            trial(f"echo $$ > {note}; exec sleep 1000", timeout=3)
        with contextlib.suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            sleeper = psutil.Process(int(note.read_text()))
            wait_until(lambda: sleeper.status() == psutil.STATUS_ZOMBIE)
        assert trial("echo booting; echo seconds 2e-3 1e-3") == [0.5]


def test_a_machine_that_lacks_the_plugins_gets_copies_of_them_and_of_their_modules(project):
    kernel = KernelSpec.of(solve(problems_of(add_model(project))[0], {}))
    sources = {"/far/away/plugin.py": "from parts import check", "/far/away/parts/check.py": "raise OSError('it ran')"}
    setup = Setup(str(netbake.Target("native")), plugins=["/far/away/plugin.py"], sources=sources)
    with contextlib.closing(LocalExecutor(setup)) as executor, pytest.raises(netbake.NetbakeError, match="it ran"):
        executor.call(Trial("time_pair", [(kernel, kernel), 0, 1], 100))


@pytest.mark.thorough
def test_a_windows_program_is_checked_and_timed(project):
    target = str(netbake.Target("llvm -mtriple=x86_64-w64-windows-gnu"))
    kernel = KernelSpec.of(solution := solve(problems_of(add_model(project), target)[0], {}))
    setup = Setup(target, cc=[needs.program(f"{systems.MINGW}gcc")], runner=systems.wine())
    with contextlib.closing(LocalExecutor(setup)) as executor:
        assert executor.call(Trial("is_right", [kernel, CorrectnessCheck.of(solution)], 100))
        assert executor.call(Trial("time_pair", [(kernel, kernel), 0, 1], 100))[0] > 0
