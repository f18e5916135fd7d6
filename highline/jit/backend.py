"""How we make numba compile faster, and cache more safely. This uses its internals."""

import contextlib
import functools
import gc
import gzip
import pickle
import sys
import types
import zlib
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import caching, codegen, compiler, typed_passes, untyped_passes
from numba.core.runtime import rtsys

from highline.base.progress import is_watched


class _Unlinked(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A helper's code, as it was generated. It is linked and optimised once, in the kernel."""

    codegen = types.SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _Outlined(_Unlinked):
    def add_ir_module(self, module: Any) -> None:
        next(f for f in module.functions if not f.is_declaration).attributes.add("noinline")
        super().add_ir_module(module)


class _Linker(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A kernel's code, which takes in every helper that it reaches."""

    _linking_libraries: list[Any]

    def add_linking_library(self, library: Any) -> None:
        if library not in self._linking_libraries:
            super().add_linking_library(library)
            for callee in library._linking_libraries if isinstance(library, _Unlinked) else ():
                self.add_linking_library(callee)

    def finalize(self) -> None:
        # numba would drop a callee that is linked before its caller.
        helpers = [each for each in self._linking_libraries if isinstance(each, _Unlinked)]
        self._linking_libraries = [each for each in self._linking_libraries if each not in helpers]
        own = {function.name for function in self.get_defined_functions()}
        for helper in helpers:
            self._final_module.link_in(helper._final_module, preserve=True)
        for function in self.get_defined_functions():
            if function.name not in own and function.linkage == llvm.Linkage.external:
                function.linkage = "internal"
        super().finalize()


class _Flags(compiler.Flags):  # type: ignore[misc]
    """numba looks up each operator under its flags, and would read every option to hash them."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: Any) -> bool:
        return bool(self._values == other._values)


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    """For code that only our kernels call.

    numba would optimise it, and make machine code of it, again at each level of the tree of calls.
    """

    library = _Unlinked

    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        super().__init__(typing, target, self.library(target.codegen(), "helper"), *rest)
        self.state.flags = _Flags(self.state.flags)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        # Helpers have no closures and no array expressions.
        unused = untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites
        pipeline.passes = [entry for entry in pipeline.passes if entry[0] not in unused]
        pipeline.finalize()
        return [pipeline]


class OutlinedCompiler(HelperCompiler):
    """For a helper that is never to be copied into its callers."""

    library = _Outlined


class KernelCompiler(compiler.Compiler):  # type: ignore[misc]
    """For an entry point that calls helpers."""

    def __init__(self, typing: Any, target: Any, _library: Any, *rest: Any) -> None:
        library = _Linker(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def compile_extra(self, function: Any) -> Any:
        # numba makes millions of objects that stay alive, so a search for cycles only costs time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _CacheFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """One file for each signature, which holds its own key. There is no index to go stale.

    gzip adds a checksum, without which damaged machine code would be run.
    """

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((self._version, self._source_stamp, key, code))
        with self._open_for_write(self._path(key)) as stream:
            stream.write(gzip.compress(content, compresslevel=0))

    def load(self, key: Any) -> Any:
        with open(self._path(key), "rb") as stream:
            *saved_for, code = pickle.loads(gzip.decompress(stream.read()))
        return code if saved_for == [self._version, self._source_stamp, key] else None

    def _path(self, key: Any) -> Any:
        return self._data_path(self._data_name(zlib.crc32(repr((self._version, key)).encode())))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A disk cache in which a damaged or stale file is a miss, and a full disk is no error."""

    def __init__(self, function: types.FunctionType) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, target: Any) -> Any:
        # numba's own method first imports all that it can compile, which doubles a first call.
        rtsys.initialize(target)
        found = None
        with contextlib.suppress(Exception):  # A stale file may name a module that has gone.
            found = self._load_overload(signature, target)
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
