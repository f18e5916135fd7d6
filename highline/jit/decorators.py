"""Compilation with numba: on first use, and cached under a name that cannot go stale."""

import contextlib
import functools
import importlib
import threading
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from highline.jit.fingerprint import digest

# Any version of numba may change its internals. Without `backend.py`, kernels only compile slower.
IS_TESTED = numba.version_info.short == (0, 68)
backend: Any = importlib.import_module("highline.jit.backend") if IS_TESTED else None

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so they skip reference counting, which would otherwise dominate calls
# that pass tuples of arrays. Division by zero gives inf or NaN, as in NumPy.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
# A helper would otherwise inherit these two from its caller.
OPTIONS |= {"fastmath": False, "forceinline": False}
# Lets sums vectorise and products fuse. Unlike fastmath=True, it keeps the tests for NaN and inf.
REORDER = {"reassoc", "contract", "nsz"}
# For code that only other compiled code calls.
INTERNAL: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": backend and backend.HelperCompiler,
}
KERNEL_COMPILER = backend and backend.KernelCompiler
_ENTRY_POINT = {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": KERNEL_COMPILER}


def jit(function: F) -> F:
    """Compile a helper, which only other compiled code can call. It may not allocate."""
    return cast(F, _Helper(function, OPTIONS))


def inlined(function: F) -> F:
    """Like `jit`, for a helper on a hot path whose arguments cost more to pass than it does.

    It may be stacked on `vectorised`.
    """
    options = getattr(function, "targetoptions", OPTIONS) | {"forceinline": True}
    return cast(F, _Helper(getattr(function, "py_func", function), options))


def outlined(function: F) -> F:
    """Like `jit`, for a long helper. It is optimised once, and not again inside each caller.

    It may be stacked on `vectorised`.
    """
    options = getattr(function, "targetoptions", OPTIONS) | {"forceinline": False}
    options["pipeline_class"] = backend and backend.OutlinedCompiler
    return cast(F, _Helper(getattr(function, "py_func", function), options))


def vectorised(function: F) -> F:
    """Like `jit`, for loops whose arithmetic may be reordered to use SIMD instructions."""
    return cast(F, _Helper(function, OPTIONS | {"fastmath": REORDER}))


def in_python(python: Callable[..., Any]) -> Callable[[F], F]:
    """Stack this on a helper, so that a call from Python runs `python` in its place."""

    def decorate(helper: Any) -> Any:
        return _Helper(helper.py_func, helper.targetoptions, python)

    return decorate


def generic(stub: F) -> F:
    """Make `stub(owner, ...)` call the method of that name on the class of `owner`.

    The class is a named tuple, and the method is a helper. Pass `owner` to the kernel as an
    argument of its own, so that the kernel's cached name covers the method.
    """

    def implementation(owner: Any, *_: Any) -> Any:
        method = getattr(owner.instance_class, stub.__name__)
        return lambda owner, *arguments: method(owner, *arguments)

    options = OPTIONS | INTERNAL | {"forceinline": True}
    overload(stub, jit_options=options, strict=False)(implementation)
    return stub


def kernel(function: F) -> F:
    """Compile an entry point from Python. It releases the GIL, and is cached on disk.

    It must not return a named tuple, since numba crashes if Ctrl-C arrives while it builds one.
    """
    lock = threading.Lock()
    compiled: dict[tuple[type, ...], Callable[..., Any]] = {}

    def dispatcher(classes: tuple[type, ...]) -> Callable[..., Any]:
        require_compiler()
        methods = [m for cls in classes for m in vars(cls).values() if isinstance(m, _Helper)]
        named = copy_function(function, suffix=digest(function, *methods))
        found = numba.njit(named, **_ENTRY_POINT, **OPTIONS)
        cache_on_disk(found, named)
        return cast(Callable[..., Any], found)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        classes = tuple(map(type, arguments))
        if classes not in compiled:
            with lock:
                compiled[classes] = compiled.get(classes) or dispatcher(classes)
        return compiled[classes](*arguments)

    vars(call)["compiled"] = compiled
    return cast(F, call)


def as_it_ran(function: Any, arguments: tuple[Any, ...]) -> Any:
    """A kernel that has run on `arguments`, for further calls with exactly the same types.

    Those skip numba's look at the types, which can take as long as a hundred short steps.
    """
    overloads = function.compiled[tuple(map(type, arguments))].overloads
    first, *others = dict.values(overloads)  # An OrderedDict's own would hash all the types again.
    return function if others else first.entry_point


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:
        raise ValueError(
            "highline's engines run only compiled, but the environment variable NUMBA_DISABLE_JIT "
            "is set; unset it and start Python again"
        )


def cache_on_disk(compiled: Any, function: types.FunctionType) -> None:
    """Make a numba dispatcher or C function look on disk before it compiles `function`.

    numba's public cache would run a damaged file. So where ours does not fit, there is none.
    """
    with contextlib.suppress(*() if IS_TESTED else (ImportError, AttributeError)):
        from highline.jit.cache import Caches

        compiled._cache = Caches(function, IS_TESTED)


def copy_function(function: Any, *, suffix: str = "", **bindings: Any) -> types.FunctionType:
    """A copy of `function` with `suffix` added to its name, and some of its variables rebound."""
    code = function.__code__
    cells = tuple(
        types.CellType(bindings[name]) if name in bindings else cell
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    )
    scope = function.__globals__ | bindings
    copy = types.FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    copy.__module__ = function.__module__
    copy.__qualname__ = function.__qualname__ + (suffix and f"_{suffix}")
    return copy


class _Helper:
    """A function that numba compiles when a kernel calls it, and that Python runs as written."""

    def __init__(self, function: Any, options: dict[str, Any], python: Any = None) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._python = function, python or function
        self.targetoptions = options

    def __call__(self, *arguments: Any) -> Any:
        return self._python(*arguments)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        # Kept here because numba's type refers to it only weakly.
        self._dispatcher = numba.njit(**INTERNAL | self.targetoptions)(self.py_func)
        return numba.typeof(self._dispatcher)
