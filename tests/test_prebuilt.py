"""Machine code that came with a wheel is used where it suits, and compiled again elsewhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

from highline.jit import prebuilt

RECORD = Path(__file__).parents[1] / "prebuild" / "record.py"
KERNEL = """
from highline.jit.decorators import kernel

@kernel
def twice(x):
    return 2 * x
"""
CALL = """
from numba.core import event
from small import twice
with event.install_recorder("numba:compile") as compiled:
    assert twice(3.0) == 6
print("compiled" if compiled.buffer else "loaded")
"""
portable = pytest.mark.skipif(
    not prebuilt.runs_portable_code(get_host_cpu_features()), reason="needs x86-64-v3"
)


def python(folder, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": "cache"} | variables
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(prebuilt.PACKAGE, folder / "highline", ignore=shutil.ignore_patterns("__pyc*"))
    (folder / "small.py").write_text(KERNEL)
    (folder / "call.py").write_text(CALL)
    python(folder, "-B", RECORD, "call.py", NUMBA_DISABLE_JIT="1")  # The build ignores it.
    return folder


@pytest.fixture
def installed(built, tmp_path):
    return shutil.copytree(built, tmp_path / "elsewhere")


def test_it_is_loaded_even_if_no_folder_is_writable(installed):
    # Permissions do not bind root, so a file stands where each cache folder would go.
    (installed / "__pycache__").touch()
    blocked = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), "__pycache__")
    assert python(installed, "call.py", **blocked) == "loaded"


@portable
@pytest.mark.parametrize(
    ("variables", "outcome"),
    [
        ({"NUMBA_CPU_FEATURES": f"{prebuilt.PORTABLE_FEATURES},-avx512f"}, "loaded"),
        ({"NUMBA_CPU_FEATURES": prebuilt.PORTABLE_FEATURES.replace("+fma", "-fma")}, "compiled"),
        ({"NUMBA_CPU_NAME": "haswell"}, "compiled"),
    ],
    ids=["another processor", "one that lacks a feature", "one that the user names"],
)
def test_it_runs_only_on_a_processor_that_suits(installed, variables, outcome):
    assert python(installed, "call.py", **variables) == outcome


def test_damaged_code_is_compiled_again_and_only_once(installed):
    (path,) = installed.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[512] ^= 1
    path.write_bytes(content)
    assert [python(installed, "call.py") for _ in range(2)] == ["compiled", "loaded"]


def test_an_edit_anywhere_in_the_package_makes_it_stale(installed):
    with open(installed / "highline" / "jit" / "references.py", "a") as source:
        source.write("EDITED = True\n")
    assert python(installed, "call.py") == "compiled"
