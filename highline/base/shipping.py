"""Sending a task to another process, together with the user's code as it stands now.

cloudpickle sends what an importable module defines by name. The worker would then read that
module's file, and miss every global that was edited since, or fail if it lacks the file. So here
all that comes from a user's modules goes by value, and only libraries go by name.
"""

import contextlib
import dis
import functools
import io
import pickle
import pkgutil
import secrets
import sys
import threading
import types
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import numba
from numba.core.dispatcher import Dispatcher

from highline.base.errors import warn
from highline.base.frozen import Frozen

# These are libraries even where they run from a checkout.
_OURS = {"highline", "numba", "numpy", "scipy"}
# Code that mentions one of these may read any attribute of a module.
_REFLECTION = {"getattr", "vars", "__dict__"}
_STANDARD_LIBRARY = Path(pickle.__file__).parent
_CODE = type, types.FunctionType, TypeVar, functools._lru_cache_wrapper, Dispatcher
_registry_lock = threading.RLock()


class Shipper:
    """Packs the tasks of one call."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(16)
        # Every name in the code sent so far. A module takes along only those attributes.
        self.names: set[str] = set()
        self.is_users = functools.cache(_is_users)
        self._warned = False

    def sends_whole(self, task: object) -> bool:
        """Whether a worker would see all of the user's code as this process does."""
        return self._by_value(task)[1] is None

    def pack(self, task: object) -> bytes:
        """The task for `unpack`, with a warning if any of the user's code has to go by name."""
        packed, obstacle = self._by_value(task)
        packed = packed or cloudpickle.dumps(task)
        if obstacle and not self._warned:
            self._warned = True
            warn(
                f"your code cannot be sent whole, because {obstacle}. The workers will import it "
                "from its files, and miss any value that you changed since it was imported; "
                "without an executor, they see everything",
                RuntimeWarning,
            )
        return packed

    def _by_value(self, task: object) -> tuple[bytes, str | None]:
        while True:
            stream = io.BytesIO()
            pickler = _Pickler(stream, self)
            try:
                pickler.dump(task)
            except Exception as error:  # A user's objects may raise anything.
                return b"", f"it uses an object that cannot be pickled ({error})"
            # Code that was packed after a module may need more of it.
            if not any(self.wanted(module).keys() - sent for module, sent in pickler.modules):
                return stream.getvalue(), pickler.obstacle

    def wanted(self, module: types.ModuleType) -> dict[str, Any]:
        """The attributes of a user's module that the code sent so far may read."""
        attributes, names = vars(module), self.names
        if names & _REFLECTION:
            own = (n for n, value in attributes.items() if not isinstance(value, types.ModuleType))
            names = names | {name for name in own if not name.startswith("__")}
        return {name: value for name, value in attributes.items() if name in names}


def unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"your code needs the module {error.name!r}, which a worker lacks; install it there, "
            "or leave the executor out",
            name=error.name,
        ) from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, shipper: Shipper) -> None:
        super().__init__(stream)
        self.shipper = shipper
        self.modules: list[tuple[types.ModuleType, set[str]]] = []
        self.obstacle: str | None = None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            if not self.shipper.is_users(value.__name__):
                return NotImplemented
            attributes = self.shipper.wanted(value)
            self.modules.append((value, set(attributes)))
            return types.ModuleType, (value.__name__,), attributes
        if isinstance(value, functools.cached_property):  # It may hold a lock.
            return type(value), (value.func,), {"attrname": value.attrname}
        if not isinstance(value, _CODE) or not self.shipper.is_users(value.__module__):
            return super().reducer_override(value)
        # Each of these two wrappers would bring back a copy that the worker already has.
        if isinstance(value, Dispatcher):
            return functools.partial(numba.jit, **value.targetoptions), (value.py_func,)
        if isinstance(value, functools._lru_cache_wrapper):
            return _cached, (value.__wrapped__, value.cache_parameters())
        with _registered(value.__module__):
            return self._reduce_definition(value)

    def _reduce_definition(self, value: Any) -> Any:
        if isinstance(value, TypeVar):
            return self.dispatch_table[TypeVar](value)
        if isinstance(value, types.FunctionType):
            self._read(value.__code__, value.__globals__.get("__package__"))
            return super().reducer_override(value)
        if issubclass(value, BaseException):  # It must come back as the class that is caught.
            name = f"{value.__module__}:{value.__qualname__}"
            return _named_or_copied, (name, cloudpickle.dumps(value))
        # cloudpickle gives each class an id, and overwrites the class that has it on arrival. That
        # could be the user's own, in a worker that shares this process, or one that another call is
        # using. So each call gets ids of its own.
        build, (*arguments, tracker, extra), *rest = super().reducer_override(value)
        return build, (*arguments, f"{tracker}{self.shipper.token}", extra), *rest

    def _read(self, code: types.CodeType, package: str | None) -> None:
        """Note the names that `code` mentions, and any way that it has to reach past them."""
        self.shipper.names.update(code.co_names, (c for c in code.co_consts if isinstance(c, str)))
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._read(inner, package)
        for operation in dis.get_instructions(code):
            name = operation.argval
            if operation.opname == "LOAD_GLOBAL" and name in ("eval", "globals"):
                self.obstacle = f"{code.co_name} calls {name}()"
            elif operation.opname == "IMPORT_NAME":
                meanings = name, f"{package}.{name}".rstrip(".")
                if any(m in sys.modules and self.shipper.is_users(m) for m in meanings):
                    self.obstacle = f"{code.co_name} imports {name or package} in its body"


def _is_users(name: object) -> bool:
    """Whether a module is Python code that is not installed, or that defines a rule or a loss."""
    if not isinstance(name, str) or (package := name.partition(".")[0]) in _OURS:
        return False
    if str(getattr(sys.modules.get(name), "__file__", "")).endswith(tuple(EXTENSION_SUFFIXES)):
        return False
    top = sys.modules.get(package)
    place = getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", ())), None)
    if package == "__main__" or place is None:
        return package not in sys.stdlib_module_names and (top is not None or package == name)
    if {"site-packages", "dist-packages"} & set(Path(place).parts):
        return package in {cls.__module__.partition(".")[0] for cls in _subclasses(Frozen)}
    return not Path(place).is_relative_to(_STANDARD_LIBRARY)


def _subclasses(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield child
        yield from _subclasses(child)


@contextlib.contextmanager
def _registered(name: str) -> Iterator[None]:
    """Have cloudpickle take a module by value, and then leave its settings as they were."""
    with _registry_lock, contextlib.ExitStack() as stack:
        module = sys.modules.get(name)
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _cached(function: Any, settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _named_or_copied(name: str, copy: bytes) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError):
        return pickle.loads(copy)
