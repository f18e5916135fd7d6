"""Workers see the user's code as it stands now, whether or not they have its files."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest

import highline as hl
from highline import minibatch as mb
from highline.base import parallel
from highline.base.shipping import Shipper, unpack

FILES = {
    "lab/__init__": "",
    "lab/settings": """
import threading
import lab.mine
POWER = 0.5
UNUSED = threading.Lock()
def decay(t): return (1 + t) ** -POWER
""",
    "lab/mine": """
import enum, functools, threading, typing
import numba
import highline as hl
import lab.settings
POWER, LOCK, T = 0.5, threading.Lock(), typing.TypeVar("T")

class Decay(hl.Rule):
    def rate(self, now, memory): return (1 + now.t) ** -POWER
class Weighted(hl.Loss):
    def value(self, sample): return POWER * sample.residual**2 / 2
    def derivative(self, sample): return POWER * sample.residual
    def averages(self, moments):
        v = moments.residual_variance
        return POWER * v / 2, POWER, POWER, POWER**2 * v
class Refusal(Exception): pass
class Kind(enum.Enum):
    ONE = 1
    def power(self): return POWER
class Holder:
    @functools.cached_property
    def power(self): return POWER

def schedule(t): return lab.settings.decay(t)
def statistic(x): return x**POWER
def choose(problem): return hl.AdaGradNorm(POWER)
def gradient(x, rows): return x - POWER
def refuse(problem): raise Refusal("no")

def plain(): return POWER
def annotated(x: T = None) -> T: return POWER
@functools.cache
def cached(n=1): return cached(n - 1) if n else POWER
@numba.njit
def compiled(): return POWER
def through_numba(): return compiled.py_func()
def through_enum(): return Kind.ONE.power()
def through_property(): return Holder().power
def through_module(): return lab.settings.POWER
def through_getattr(name="power"): return getattr(lab.settings, name.upper(), None)

def locked():
    with LOCK: return POWER
def importing():
    from . import settings
    return settings.POWER
def reflecting(): return globals()["POWER"]
""",
}


@pytest.fixture(scope="module")
def pool():
    """Its worker starts before the user's folder is on the path, so it lacks their modules."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(abs, 0).result()
        yield pool


@pytest.fixture
def mine(tmp_path, monkeypatch, request):
    folder = tmp_path / getattr(request, "param", "project")
    (folder / "lab").mkdir(parents=True)
    for name, source in FILES.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module("lab.mine")
    module.POWER = module.lab.settings.POWER = 0.25
    yield module
    for name in "lab", "lab.mine", "lab.settings":
        del sys.modules[name]


def test_a_worker_without_the_files_gives_what_threads_give(pool, mine):
    def numbers(executor):
        runs = {"d": 16, "runs": 2, "seed": 0, "executor": executor}
        grid = {"beta": 0, "delta": [0, 0.5], "executor": executor}
        weighted = hl.Problem(hl.Isotropic(), mine.Weighted())
        objective = mb.Objective(mine.gradient, size=1, dimension=1)
        return [
            hl.phase_diagram(mine.Decay(), **grid).learning_rate_exponent,
            hl.phase_diagram(mine.choose, **grid).excess_risk_exponent,
            hl.simulate(weighted, hl.Schedule(mine.schedule), [1], **runs).risk,
            hl.simulate(features, hl.Constant(1), [1], statistics=statistics, **runs).statistics,
            mb.optimise(objective, mb.SGD(1), [1], batch_size=1, executor=executor).x,
        ]

    features = hl.Problem.random_features(np.linspace(0.1, 1, 20), np.ones(20), d=16)
    statistics = {"mine": mine.statistic}
    found = numbers(pool)
    np.testing.assert_allclose(found[0], -0.25, atol=1e-6)
    assert found[-1] == 0.25
    here = numbers(None)
    # A solver that was compiled here may round apart from the one that the worker loads.
    np.testing.assert_allclose(found[:2], here[:2], rtol=1e-8, atol=1e-9)
    np.testing.assert_equal(found[2:], here[2:])


def test_a_large_sweep_with_no_executor_sees_the_edit(mine, monkeypatch):
    monkeypatch.setattr(parallel, "PROCESS_START_SECONDS", 0)
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    diagram = hl.phase_diagram(hl.Schedule(mine.schedule), beta=0, delta=[0, 0.5])
    np.testing.assert_allclose(diagram.learning_rate_exponent, -0.25, atol=1e-6)


ROUTES = ["plain", "annotated", "cached"]
ROUTES += [f"through_{way}" for way in ("numba", "enum", "property", "module")]


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_to_a_global_carries_each_edit(pool, mine, route):
    function = getattr(mine, route)
    for power in 0.25, 0.125:
        mine.POWER = mine.lab.settings.POWER = power
        tasks = [lambda report: function()]
        assert parallel.run_tasks(tasks, executor=pool, progress=False, title="") == [power]
    assert not cloudpickle.list_registry_pickle_by_value()


def test_a_name_that_is_computed_brings_the_whole_module(mine):
    del mine.lab.settings.UNUSED
    assert unpack(Shipper().pack(mine.through_getattr))() == 0.25


@pytest.mark.parametrize("mine", ["project", "site-packages"], indirect=True)
def test_a_worker_in_this_process_gets_a_copy_and_leaves_the_class_alone(mine):
    now = type("Now", (), {"t": 15.0})
    copy = unpack(Shipper().pack(mine.Decay()))
    mine.POWER = 1.0
    assert (copy.rate(now, None), mine.Decay().rate(now, None)) == (0.5, 1 / 16)


def test_libraries_go_by_name():
    for value in np.linalg, np.linspace, hl.AdaGradNorm, importlib.import_module, pytest.approx:
        assert unpack(Shipper().pack(value)) is value


def test_a_users_exception_is_still_their_own(mine):
    with pytest.raises(mine.Refusal):
        unpack(Shipper().pack(mine.refuse))(None)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("locked", "cannot be pickled"), ("importing", "imports lab"), ("reflecting", r"globals\(\)")],
)
def test_code_that_cannot_travel_whole_stays_on_threads_or_warns(mine, monkeypatch, name, cause):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    function = getattr(mine, name)
    tasks = [lambda report: function()] * 2
    options = {"executor": None, "progress": False, "title": "", "python_seconds": 100}
    assert parallel.run_tasks(tasks, **options) == [0.25, 0.25]
    with pytest.warns(RuntimeWarning, match=cause):
        Shipper().pack(tasks[0])


def test_a_module_that_must_be_imported_and_is_missing_is_named(pool, mine):
    locked = mine.locked
    with pytest.warns(RuntimeWarning), pytest.raises(ModuleNotFoundError, match="a worker lacks"):
        parallel.run_tasks([lambda report: locked()], executor=pool, progress=False, title="")
