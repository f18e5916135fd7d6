"""Threads, processes and a Dask cluster on loopback give the same arrays."""

import multiprocessing
import os
import threading
import warnings
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

import highline as hl
from highline.base.parallel import run_tasks
from highline.cli.main import main

GRID = {"beta": [0, 0.3, 0.6], "delta": [0, 0.7, 0.7, 1.5]}
LOOPBACK = {
    "host": "127.0.0.1",
    "threads_per_worker": 1,
    "dashboard_address": None,
    # Even without a dashboard the scheduler serves HTTP, by default on a fixed port.
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
PROBLEM = hl.Problem(hl.PowerLaw(0.2), delta=0.3, noise_std=0.5)


def arrays(executor):
    rule, runs = hl.AdaGradNorm(), {"runs": 5, "seed": 1, "executor": executor}
    diagram = hl.phase_diagram(
        lambda problem: hl.AdaGradNorm(1 + problem.delta), executor=executor, **GRID
    )
    return {
        **diagram.to_dict(),
        "rule": None,
        "risk": hl.simulate(PROBLEM, rule, 1, d=64, **runs).risk,
        "deviation": hl.concentration(PROBLEM, rule, 1, d=[64, 128], **runs).deviation,
    }


@pytest.fixture(scope="module")
def here():
    return arrays(None)


@pytest.fixture(scope="module")
def expected(here):
    """From one new process. Like any worker, it runs the kernels that are cached on disk.

    This process may have compiled its own while another wrote those, and the two can round apart.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return arrays(pool)


def test_another_process_agrees_with_this_one(expected, here):
    for name in "excess_risk_exponent", "learning_rate_exponent", "risk", "deviation":
        np.testing.assert_allclose(expected[name], here[name], rtol=1e-8, atol=1e-9)


@pytest.fixture(scope="module")
def client(expected):
    with (
        LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("threads", [1, 3])
def test_threads(here, threads):
    with ThreadPoolExecutor(threads) as pool:
        np.testing.assert_equal(arrays(pool), here)


def test_processes(expected):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_equal(arrays(pool), expected)


def test_dask(expected, client):
    np.testing.assert_equal(arrays(client), expected)


def test_dask_does_not_merge_identical_tasks(client):
    tasks = [lambda report: os.urandom(8)] * 4
    assert len(set(run_tasks(tasks, executor=client, progress=False, title=""))) == 4


def test_an_error_on_dask_reaches_the_caller_and_leaves_the_client_running(client):
    with pytest.raises(TypeError, match="must be a Rule"):
        hl.phase_diagram(lambda problem: None, executor=client, **GRID)
    assert client.submit(abs, -1).result(timeout=30) == 1


def test_the_command_runs_on_a_scheduler(client, tmp_path):
    # The workers' own counts would include tasks that another test cancelled while they ran.
    class FromOtherClients(SchedulerPlugin):
        def update_graph(self, scheduler, **graph):
            if graph["client"] != client.id:
                received.extend(graph["tasks"])

    received, out = [], tmp_path / "phases.npz"
    client.cluster.scheduler.add_plugin(FromOtherClients())
    flags = ["--beta", "0.2", "--delta", "0:1:3", "--scheduler", client.scheduler.address]
    assert main(["phase", *flags, "--out", str(out)]) == 0
    assert len(received) == 3
    same = hl.phase_diagram(hl.AdaGradNorm(), beta=0.2, delta=[0, 0.5, 1], executor=client)
    assert hl.load(out) == same


def test_a_worker_that_dies_costs_no_cell(expected, client, tmp_path):
    marker, parent = tmp_path / "died", os.getpid()

    def fatal_once(problem):
        middle = problem.spectrum.beta == 0.3 and problem.delta == 1.5
        if middle and os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return hl.AdaGradNorm(1 + problem.delta)

    found = hl.phase_diagram(fatal_once, executor=client, **GRID).to_dict()
    assert marker.exists()
    np.testing.assert_equal(found | {"rule": None}, {name: expected[name] for name in found})


def test_results_keep_their_order_whichever_ends_first():
    second_done = threading.Event()
    tasks = [lambda report: second_done.wait(30) and "first", lambda report: second_done.set()]
    with ThreadPoolExecutor(2) as pool:
        assert run_tasks(tasks, executor=pool, progress=False, title="") == ["first", None]


def test_the_first_failure_stops_running_tasks_and_cancels_the_rest():
    started, pause = [], threading.Event()

    def endless(report):
        started.append(None)
        for _ in range(3000):
            report(0)
            pause.wait(0.01)
        started.append("was not stopped")

    with ThreadPoolExecutor(2) as pool, pytest.raises(ZeroDivisionError):
        run_tasks([lambda report: 1 / 0, *[endless] * 20], executor=pool, progress=False, title="")
    assert not any(started)
    assert len(started) < 20


def test_a_cluster_without_workers_says_so_and_waits_for_one():
    def add_worker(*warning):
        heard.append(str(warning[0]))
        cluster.scale(1)

    heard = []
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        warnings.catch_warnings(action="always", category=RuntimeWarning),
    ):
        warnings.showwarning = add_worker
        assert run_tasks([lambda report: 7], executor=client, progress=False, title="") == [7]
    assert heard == ["the Dask cluster has no workers, so this call waits for one"]


def test_an_executor_that_drops_the_work_is_named_as_the_cause():
    class Closed(Executor):
        def submit(self, *call):
            future = Future()
            future.cancel()
            return future

    with pytest.raises(ConnectionError, match="executor cancelled the work"):
        hl.phase_diagram(hl.Polyak(), executor=Closed(), **GRID)
