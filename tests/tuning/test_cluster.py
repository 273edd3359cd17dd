"""Tuning on a real Dask cluster, on loopback."""

import os
import signal
import sys

import psutil
import pytest
from distributed import Client, LocalCluster

import netbake
from netbake.cli import main
from netbake.tuning.executor import matches
from support.builds import wait_until
from support.tuning import add_model, assert_right, records_in, slow_start, start_tuning

# It notes which worker builds a candidate. The first candidate waits until its worker is killed.
NOTING = """
import os, pathlib, time

@netbake.register_pass(0)
def note_worker(function):
    if function.name == "tuning_challenger":
        folder = pathlib.Path(__file__).parent
        is_first = not any(folder.glob("worker-*"))
        (folder / f"worker-{os.getppid()}").touch()
        if is_first:
            (folder / f"waiting-{os.getppid()}-{os.getpid()}").touch()
            time.sleep(1000)
    return function
"""


@pytest.fixture
def client(tmp_path):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, local_directory=tmp_path / "dask", **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.thorough
def test_workers_that_match_share_the_work_and_one_may_be_killed(project, client, capsys):
    def pose_as_another_machine():
        from netbake.tuning import cluster

        cluster.Target = lambda _: netbake.Target("s390x")

    spec, address = add_model(project, slow_start() + NOTING), client.scheduler.address
    pids = client.run(os.getpid)
    client.run(pose_as_another_machine, workers=[stranger := next(iter(pids))])
    process = start_tuning(project.folder, "--target=native", f"--scheduler={address}", "--timeout=300")
    wait_until(lambda: process.poll() is not None or any(project.folder.glob("waiting-*")))
    _, victim, its_child = next(project.folder.glob("waiting-*")).name.split("-")
    assert int(victim) in pids.values()
    os.kill(int(victim), signal.SIGKILL)
    output, errors = process.communicate(timeout=300)

    assert process.returncode == 0 and "Failed" not in output and "Traceback" not in errors, errors
    used = {int(path.name.partition("-")[2]) for path in project.folder.glob("worker-*")}
    assert len(used) > 1 and pids[stranger] not in used
    assert [record["decisions"] for record in records_in(project.folder / "net.tuning")] == [{"style": "fast"}] * 2
    assert_right(netbake.compile(spec, plugins=["plugin.py"], tuning="net.tuning"))
    wait_until(lambda: not is_running(its_child))

    with pytest.raises(SystemExit):
        main(["tune", "net.yaml", "-o", "net.tuning", "--target=riscv64", f"--scheduler={address}"])
    assert "no worker has a CPU that matches" in capsys.readouterr().err


def test_dask_is_optional(project, monkeypatch, capsys):
    add_model(project)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SystemExit):
        main(["tune", "net.yaml", "-o", "net.tuning", "--scheduler=tcp://127.0.0.1:1"])
    assert "Install netbake[dask]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "host", "is_match"),
    [
        ("x86-64-v3", "x86-64 -mcpu=znver4", True),
        ("x86-64-v4", "x86-64 -mcpu=haswell", False),
        ("x86-64 -mcpu=haswell", "x86-64 -mcpu=znver4", False),
        ("x86-64-v3 -mattr=+avxvnni", "x86-64 -mcpu=haswell -mattr=-avxvnni", False),
        ("aarch64", "x86-64", False),
        ("c", "aarch64", True),
    ],
)
def test_a_cpu_matches_by_name_or_else_by_features(target, host, is_match):
    target, host = (text.replace("x86-64 -mcpu", "llvm -mtriple=x86_64-linux-gnu -mcpu") for text in (target, host))
    assert matches(netbake.Target(target), netbake.Target(host)) == is_match
