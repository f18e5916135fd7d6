"""The base of every immutable object: settings, problems and results."""

import dataclasses
import functools
import importlib
import inspect
import operator
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NoReturn, cast, dataclass_transform

import numpy as np

# The package's own classes by name, as far as they have been imported.
BUILT_IN: dict[str, type["Frozen"]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Frozen:
    """Makes each subclass a frozen dataclass whose fields may hold arrays and functions.

    A field annotated as `Annotated[float, check]` is replaced by `check(name, value)`. The module
    `checks` has the usual ones, as in `lr: checks.Positive = 0.1`, and `| None` lets `None` pass.
    A `__post_init__` checks fields against each other, after it has called that of its parent.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    # A file names a class by this and the class's own name, so its module is free to move.
    _namespace: ClassVar[str] = ""
    # For each checked field, its check and a value that needs none: `None`, or our own default.
    _checks: ClassVar[dict[str, tuple[Callable[[str, Any], Any], object]]] = {}
    # Whether its `repr` shows the fields that have their default values.
    _shows_defaults: ClassVar[bool] = True

    def __init_subclass__(cls, *, protocol: bool = False) -> None:
        """A `protocol` is no dataclass, so that a user's @dataclass on it may be frozen or not."""
        if protocol or "__dataclass_fields__" in vars(cls):  # slots=True copies a finished class.
            return
        if is_ours := cls.__module__.startswith("highline."):
            cls._take_checks()
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False)
        # The guards below do this job, and a user's own @dataclass would collide with these.
        del cls.__setattr__, cls.__delattr__
        for name, field in cls.__dataclass_fields__.items():
            if field.default_factory is not dataclasses.MISSING:
                setattr(cls, name, field)  # Or that @dataclass would find no default.
        if is_ours:
            if BUILT_IN.setdefault(cls._saved_name(), cls).__module__ != cls.__module__:
                raise TypeError(f"two classes would be saved as {cls._saved_name()}")
            BUILT_IN[cls._saved_name()] = cls

    @classmethod
    def _saved_name(cls) -> str:
        return ("optim." if cls.__module__.endswith(".optim") else cls._namespace) + cls.__name__

    @classmethod
    def _take_checks(cls) -> None:
        """Move the checks out of the annotations, which leaves plain types for signatures."""
        parents = (vars(parent).get("_checks", {}) for parent in reversed(cls.__mro__))
        cls._checks = functools.reduce(operator.or_, parents, {})
        annotations = inspect.get_annotations(cls)
        for name, annotation in annotations.items():
            optional = typing.get_args(annotation)[1:] == (type(None),)
            checked = typing.get_args(annotation)[0] if optional else annotation
            if typing.get_origin(checked) is Annotated:
                kind, check = typing.get_args(checked)
                annotations[name] = kind | None if optional else kind
                default = vars(cls).get(name)
                spared = default if type(default) is float else dataclasses.MISSING
                cls._checks[name] = check, None if optional else spared
        cls.__annotations__ = annotations

    def __post_init__(self) -> None:
        for name, (check, spared) in self._checks.items():
            if (value := getattr(self, name)) is not spared:
                self._set(**{name: check(name, value)})

    def _set(self, **values: object) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
            object.__setattr__(self, name, value)

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _field_names(cast(Any, type(self)))}

    def _changed(self) -> dict[str, Any]:
        """The fields that differ from their defaults, or have none."""
        fields = self.__dataclass_fields__
        return {k: v for k, v in self._fields().items() if not _same(v, fields[k].default)}

    def __setattr__(self, name: str, value: object) -> NoReturn:
        advice = "make a new one"
        if not (type(self).__module__.startswith("highline.") or name in vars(self)):
            advice = f"declare a setting as a field (`{name}: float = 1.0`), with no __init__, "
            advice += "and a derived value as a property"
        raise dataclasses.FrozenInstanceError(
            f"{type(self).__name__} is immutable, so {name!r} cannot be set; {advice}"
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frozen) or type(other) is not type(self):
            return NotImplemented
        return _same(self._fields(), other._fields())

    def __hash__(self) -> int:
        return hash((type(self), *(v for v in self._fields().values() if isinstance(v, str))))

    def __repr__(self) -> str:
        shown = self._fields() if self._shows_defaults else self._changed()
        fields = ", ".join(f"{name}={brief(value)}" for name, value in shown.items())
        return f"{type(self).__name__}({fields})"


class UserCode(Frozen):
    """What a loaded result holds in place of a user's function, rule or loss."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arguments: object) -> NoReturn:
        raise ValueError(
            f"{self.name} was loaded from a file, which keeps only the name of your own code; "
            "pass the original object to run it again"
        )


@functools.cache
def all_built_in() -> dict[str, type[Frozen]]:
    """Every class of the package by name: the only ones that a saved file can rebuild."""
    package = importlib.import_module("highline")
    for name in package.__all__:
        getattr(package, name)
    return BUILT_IN


@functools.lru_cache(maxsize=256)
def _field_names(cls: type) -> list[str]:
    return (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )


def brief(value: object) -> str:
    """A short `repr`: functions by name, long arrays by shape."""
    if isinstance(value, np.ndarray):
        if value.size <= 6:
            return repr(value.tolist())
        return f"<{' × '.join(map(str, value.shape))} values>"
    if type(value) is tuple and len(value) > 1:
        return f"({', '.join(map(brief, value))})"
    return str(getattr(value, "__name__", None) or repr(value))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return False
    return bool(a == b or (a != a and b != b))
