"""Run a script on an empty cache, and keep what it compiles inside the package that it imports."""

import contextlib
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

from llvmlite import binding as llvm

from highline.jit import prebuilt


def record(script: str, cache: Path) -> None:
    for name in list(os.environ):
        if name.startswith(("NUMBA_", "HIGHLINE_")):
            del os.environ[name]  # The builder's settings must not reach other people's code.
    # numba reads these when it is first imported. SVML is a library that a user may lack.
    os.environ.update(NUMBA_CACHE_DIR=str(cache), NUMBA_DISABLE_INTEL_SVML="1")
    with contextlib.suppress(RuntimeError):  # LLVM cannot list every processor's features.
        if prebuilt.runs_portable_code(llvm.get_host_cpu_features().flatten()):
            os.environ["NUMBA_CPU_NAME"] = prebuilt.PORTABLE_CPU
            os.environ["NUMBA_CPU_FEATURES"] = prebuilt.PORTABLE_FEATURES

    shutil.rmtree(prebuilt.STORE, ignore_errors=True)  # An earlier build may have left it.
    runpy.run_path(script)
    prebuilt.folder().mkdir(parents=True)
    for path in cache.rglob("*.nbc"):
        shutil.copy(path, prebuilt.folder())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        record(sys.argv[1], Path(empty))
