"""The process that runs trials."""

import contextlib

import psutil
import pytest

import netbake
from netbake.target.probe import environment_cc
from netbake.tuning.sandbox import Sandbox
from netbake.tuning.workshop import Setup, Workshop
from support.builds import wait_until


def test_a_program_that_hangs_or_crashes_costs_one_trial_and_leaves_nothing_running(tmp_path):
    setup, note = Setup(str(netbake.Target("native")), 1, environment_cc(), (), ["sh", "-c"], {}), tmp_path / "pid"
    with contextlib.closing(Sandbox(setup)) as sandbox:
        with pytest.raises(netbake.NetbakeError, match="it took more than 1 seconds"):
            sandbox.call(Workshop.run, [f"echo $$ > {note}; exec sleep 1000"], timeout=1)
        with contextlib.suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
            sleeper = psutil.Process(int(note.read_text()))
            wait_until(lambda: sleeper.status() == psutil.STATUS_ZOMBIE)
        with pytest.raises(netbake.NetbakeError, match="the runner crashed: Segmentation fault"):
            sandbox.call(Workshop.run, ["kill -SEGV $$"], timeout=100)
        assert sandbox.call(Workshop.seconds, ["echo booting; echo seconds 1.5e-3"], timeout=100) == [0.0015]
