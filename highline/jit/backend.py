"""How we make numba compile faster. This uses its internals, so only a tested version gets it."""

import gc
import types
from typing import Any, ClassVar

from llvmlite import binding as llvm
from numba.core import codegen, compiler, typed_passes, untyped_passes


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


class _Compiler(compiler.Compiler):  # type: ignore[misc]
    """numba compiles a routine such as the complex product once, with its first caller's fastmath.

    Rounding would then depend on what was compiled before, so each setting keeps its own routines.
    """

    _routines: ClassVar[dict[bool, dict[Any, Any]]] = {False: {}, True: {}}

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, library, *rest)
        self.state.targetctx.cached_internal_func = self._routines[bool(self.state.flags.fastmath)]


class HelperCompiler(_Compiler):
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


class KernelCompiler(_Compiler):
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
