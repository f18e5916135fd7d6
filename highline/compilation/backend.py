"""The two places where we change how numba compiles. Both use its internals."""

import contextlib
import functools
import pickle
import sys
import types
from typing import Any

import numba
from numba.core import caching, codegen, compiler

from highline.progress import is_watched


class _UnoptimisedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into its callers."""

    codegen = types.SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """Leaves optimisation and machine code to the kernel, which halves the time to compile.

    numba would otherwise do both again at every level of the tree of calls.
    """

    library = _UnoptimisedLibrary

    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, self.library(target.codegen(), "helper"), *rest)


class _OutlinedLibrary(_UnoptimisedLibrary):
    def add_ir_module(self, module: Any) -> None:
        next(f for f in module.functions if not f.is_declaration).attributes.add("noinline")
        super().add_ir_module(module)


class OutlinedCompiler(HelperCompiler):
    """For a helper that is never to be copied into its callers."""

    library = _OutlinedLibrary


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A disk cache in which a damaged file is a miss, and a full disk is no error."""

    def load_overload(self, signature: Any, target: Any) -> Any:
        try:
            found = super().load_overload(signature, target)
        except (EOFError, pickle.UnpicklingError, ValueError, LookupError, RuntimeError):
            found = None
            with contextlib.suppress(OSError):
                self.flush()
        if found is None:
            _announce_compilation()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, result)


def cache_on_disk(compiled: Any, function: types.FunctionType) -> None:
    """Give a numba dispatcher or C function a cache, if any folder for one is writable."""
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise ValueError(
            "highline's engines run only compiled, but the environment variable NUMBA_DISABLE_JIT "
            "is set; unset it and start Python again"
        )


@functools.cache
def _announce_compilation() -> None:
    if is_watched():
        message = "highline: compiling for this machine, which takes some seconds and is done once"
        print(message, file=sys.stderr, flush=True)
