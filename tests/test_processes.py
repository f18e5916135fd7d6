"""What only shows in another process: caches, forks, signals and imports."""

import gzip
import importlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numba
import proclimits
import psutil
import pytest

import highline as hl
from highline.base import limits, parallel
from highline.jit import cache
from highline.jit.decorators import kernel

ROOT = Path(hl.__file__).parent.parent
SETUP = "import highline as hl; problem = hl.Problem(hl.PowerLaw(0.2)); rule = hl.AdaGradNorm()\n"
CALLEE = "from highline.jit.decorators import jit\n@jit\ndef factor(): return {}"
KERNEL = """
from highline.jit.decorators import kernel
from callee import factor

@kernel
def scale(x):
    return factor() * x
"""


def python(code, cwd=ROOT, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_second_process_compiles_nothing_and_imports_little():
    work = "hl.predict(problem, rule, 10); hl.simulate(problem, rule, 1, d=8)"
    exec(SETUP + work)
    code = f"""{SETUP}
import sys
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    {work}
print(len(compiled.buffer), [name for name in ("matplotlib", "scipy.stats") if name in sys.modules])
"""
    assert python(code) == "0 []"


def test_editing_a_callee_in_another_file_does_not_leave_a_stale_cache(tmp_path):
    (tmp_path / "caller.py").write_text(KERNEL)
    for value in 2.0, 3.0:
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        assert python("import caller; print(caller.scale(1.0))", tmp_path) == str(value)
    assert list(tmp_path.glob("__pycache__/*.nbc"))


def test_a_damaged_or_stale_cache_file_is_compiled_again(tmp_path, monkeypatch, capsys):
    def compiles():
        cache._announce_compilation.cache_clear()
        assert kernel(plain.twice)(3.0) == 6
        return "compiling" in capsys.readouterr().err

    (tmp_path / "plain.py").write_text("def twice(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "is_watched", lambda: True)
    plain = importlib.import_module("plain")
    assert [compiles(), compiles()] == [True, False]
    (path,) = tmp_path.rglob("*.nbc")
    sound, names_a_lost_module = path.read_bytes(), gzip.compress(b"chighline.lost\nState\n.")
    for content in b"", sound[:40], sound[:512] + bytes(512) + sound[1024:], names_a_lost_module:
        path.write_bytes(content)
        assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("lost", ["", "InTreeCacheLocator"])
def test_an_untested_numba_compiles_kernels_without_our_backend(tmp_path, lost):
    (tmp_path / "caller.py").write_text(KERNEL)
    (tmp_path / "callee.py").write_text(CALLEE.format(2.0))
    code = f"""import sys, numba
numba.version_info = numba.version_info._replace(short=(9, 0))
vars(numba.core.caching).pop({lost!r}, None)
import caller
print(caller.scale(3.0), "highline.jit.backend" in sys.modules)"""
    assert python(code, tmp_path) == "6.0 False"
    assert bool(list(tmp_path.glob("__pycache__/*.nbc"))) == (not lost)


def test_rounding_does_not_depend_on_what_was_compiled_before(tmp_path):
    (tmp_path / "products.py").write_text("""
from highline.jit.decorators import kernel, vectorised
fusing = vectorised(lambda a, b: a * b)
first, second = kernel(lambda a, b: fusing(a, b)), kernel(lambda x, y: (x * y).real)
z = complex(1 + 2**-30, 1 + 2**-30)
first(z, z)
print(second(z, z))""")
    assert python("import products", tmp_path) == "0.0"  # Fused, it would be ±2⁻⁶⁰.


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_memory_guard_counts_what_is_left_under_ulimit(monkeypatch, name):
    import resource

    used = getattr(psutil.Process().memory_info(), "vms" if name == "RLIMIT_AS" else "data")
    chosen, unlimited = getattr(resource, name), resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda k: [used + 4e8 if k == chosen else unlimited])
    limits.require_memory(1e8, "this")
    with pytest.raises(ValueError, match=r"0\.3 GB of memory, past the limit of 0\.(2|19)"):
        limits.require_memory(3e8, "this")


@pytest.mark.parametrize(("quota", "cores"), [(0.5, 1), (2.5, 3), (100, 64), (None, 64)])
def test_workers_keep_within_a_containers_quota(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: quota)
    monkeypatch.setattr(parallel, "_cpu_quota", parallel._cpu_quota.__wrapped__)
    assert parallel.core_count() == cores


def test_an_install_with_no_writable_folder(tmp_path):
    # Permissions do not bind root, so files stand where each cache folder would go.
    shutil.copytree(
        ROOT / "highline", tmp_path / "highline", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in tmp_path.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    work = "hl.simulate(problem, rule, 1, d=8, runs=1, seed=0).risk[0, -1]"
    scope = {}
    exec(SETUP, scope)
    printed = python(f"{SETUP}print(hl.__file__, {work})", tmp_path, **blocked)
    assert printed == f"{tmp_path / 'highline/__init__.py'} {eval(work, scope)}"
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_simulation_in_a_forked_child():
    code = f"""{SETUP}
import multiprocessing
def work():
    return hl.simulate(problem, rule, 1, d=64, runs=4, seed=0)
here = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(60) == here)
"""
    assert python(code) == "True"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("runs", [1, 4])
def test_ctrl_c_ends_a_simulation_of_many_minutes(runs):
    arguments = f"simulate --spectrum isotropic --d 1e7 --t-max 1000 --runs {runs} --progress"
    code = f"import sys; from highline.cli.main import main; sys.exit(main({arguments.split()}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, stderr=subprocess.PIPE) as child:
        try:
            shown = b""
            while shown.count(b"simulate:") < 2 and child.poll() is None:
                shown += child.stderr.read1()
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 130
            assert b"Traceback" not in child.stderr.read()
        finally:
            child.kill()


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress_goes_to_standard_error_only_when_wanted(capsys, progress):
    hl.predict(hl.Problem(hl.Isotropic()), hl.Polyak(), 1, progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert ("predict" in err) == bool(progress)


def test_a_large_sweep_starts_processes_without_running_the_script_again(tmp_path):
    script = f"""{SETUP}
import os
from highline.base import parallel
print("started")
grid = dict(beta=[0, 0.5], delta=[0, 0.5, 1])
on_threads = hl.phase_diagram(rule, **grid)
parallel.PROCESS_START_SECONDS, parallel.core_count, here = 0, lambda: 2, os.getpid()
apart = hl.phase_diagram(lambda problem: rule if os.getpid() != here else None, **grid)
print((apart.excess_risk_exponent == on_threads.excess_risk_exponent).all())
"""
    (tmp_path / "script.py").write_text(script)
    assert python("import runpy; runpy.run_path('script.py', run_name='__main__')", tmp_path) == (
        "started\nTrue"
    )


def test_a_fresh_process_finds_names_and_saved_classes_on_demand():
    script = f"""
import sys
import highline as hl
assert "numba" not in sys.modules
class Halved(hl.Rule):
    gamma: float = 1.0
    def rate(self, now, memory):
        return hl.Implicit.rate(self, now, memory) / 2
assert hl.predict(hl.Problem(hl.Isotropic()), Halved(), [1]).learning_rate == 0.25
assert "highline.minibatch" not in sys.modules
print(type(hl.load({str(Path(__file__).parent / "fixtures/saved/minibatch_chains.npz")!r})))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Chains" in done.stdout, done.stderr
