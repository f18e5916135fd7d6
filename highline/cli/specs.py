"""Objects spelled as text: `name:key=value,key=value`, or `file.py:Name:key=value`."""

import argparse
import bisect
import functools
import inspect
import math
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import highline as hl
from highline.algorithms.rules.base import Wrapper
from highline.algorithms.rules.shapes import Shape
from highline.base import checks
from highline.jit.members import signature_of
from highline.problem.problem import Problem

Table = Mapping[str, Callable[..., Any]]
_WORDS = {"true": True, "false": False, "none": None}


def _eigenvalues(values: Any, multiplicities: Any = None) -> hl.Eigenvalues:
    def listed(value: Any) -> Any:
        return [value] if isinstance(value, float) else value

    return hl.Eigenvalues(listed(values), multiplicities=listed(multiplicities))


@functools.wraps(hl.TwoLayer, assigned=(), updated=())
def _two_layer(**settings: Any) -> hl.TwoLayer:
    if isinstance(settings.get("teacher"), float):
        settings["teacher"] = [settings["teacher"]]
    if "loss" in settings:
        settings["loss"] = build("its loss", str(settings["loss"]), LOSSES)
    return hl.TwoLayer(**settings)


def numbers_of(text: str) -> Any:
    """A number, a list as in 1,2, or a matrix as in 1,2;3,4."""
    rows = [[float(part) for part in row.split(",")] for row in text.split(";")]
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def _scaling_law(eigenvalue_exponent: float, target_exponent: float) -> Callable[..., Problem]:
    return functools.partial(
        Problem.scaling_law,
        eigenvalue_exponent=eigenvalue_exponent,
        target_exponent=target_exponent,
    )


def _random_features(
    eigenvalue_exponent: float,
    target_exponent: float,
    latent_dimension: int | None = None,
    latent_ratio: float | None = None,
) -> Callable[..., Problem]:
    """The data have `latent_dimension` directions, or else `latent_ratio` times d."""
    if latent_dimension is not None and latent_ratio is not None:
        raise ValueError("give latent_dimension or latent_ratio, but not both")
    ratio = 4.0 if latent_ratio is None else checks.number("latent_ratio", latent_ratio, above=0)

    def at_dimension(law: Callable[..., Problem], d: int, **noise: float) -> Problem:
        latent = math.ceil(ratio * d) if latent_dimension is None else latent_dimension
        return law(d, latent_dimension=latent, **noise)

    return functools.partial(at_dimension, _scaling_law(eigenvalue_exponent, target_exponent))


def _warm_up(until: float) -> Callable[[float], float]:
    checks.number("until", until, at_least=0)
    return lambda t: t / until if t < until else 1.0


def _power(exponent: float) -> Callable[[float], float]:
    checks.number("exponent", exponent)
    return lambda t: math.pow(1 + t, -exponent)


def _public(module: Any, kind: type, leave_out: type | tuple[type, ...] = ()) -> Table:
    """The module's public classes of this kind. `AdaGradNorm` is under `adagrad-norm`."""
    return {
        re.sub("(?<=[a-z]{3})(?=[A-Z].)", "-", name).lower(): cls
        for name in module.__all__
        if isinstance(cls := getattr(module, name), type) and cls is not kind
        if issubclass(cls, kind) and not issubclass(cls, leave_out)
    }


SPECTRA: Table = {
    "power-law": hl.PowerLaw,
    "isotropic": hl.Isotropic,
    "marchenko-pastur": hl.MarchenkoPastur,
    "eigenvalues": _eigenvalues,
    # These have no limit of large d, so they are partial functions of d that give a whole problem.
    "scaling-law": _scaling_law,
    "random-features": _random_features,
}
LOSSES: Table = {**_public(hl, hl.Loss, hl.TwoLayer), "two-layer": _two_layer}
RULES_WITH_GAMMA = _public(hl, hl.Rule, leave_out=(Wrapper, hl.Schedule))
# A name in both, such as adam, means PyTorch's optimiser unless the rate is given as gamma.
RULES: Table = {**RULES_WITH_GAMMA, **_public(hl.optim, hl.Rule)}
WRAPPERS = _public(hl, Wrapper, leave_out=(hl.Scaled, hl.Update))
SCHEDULES: Table = {**_public(hl, Shape), "warm-up": _warm_up, "power": _power}


def built_in(text: str, table: Table) -> Callable[..., Any] | None:
    """The entry that `text` names. Hyphens, underscores and case do not matter."""

    def plain(name: str) -> str:
        return re.sub("[-_ ]", "", name).lower()

    return {plain(name): make for name, make in table.items()}.get(plain(text.partition(":")[0]))


def build(flag: str, text: str, table: Table, *first: object) -> Any:
    """The object that `text` spells, as the value of `flag`. `first` are its first arguments."""
    file, is_own, rest = text.partition(".py:")
    if is_own:
        name, _, settings = rest.partition(":")
        make = _from_file(flag, Path(file + ".py"), name)
        if not isinstance(make, type) and not settings:
            return make
        if not callable(make):
            raise ValueError(f"{flag} {text}: {name} takes no settings; leave them out")
    else:
        make, settings = built_in(text, table), text.partition(":")[2]
        if make is None:
            raise ValueError(
                f"{flag} must be one of {', '.join(table)}, or FILE.py:NAME, but got {text!r}"
            )
    signature = signature_of(make)
    values = _settings(flag, settings, signature)
    try:
        signature.bind(*first, **values)
    except TypeError as error:
        known = ", ".join([*signature.parameters][len(first) :]) or "no settings"
        raise ValueError(f"{flag} {text}: {error}; it takes {known}") from None
    try:
        return make(*first, **values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{flag} {text}: {error}") from None
    except Exception as error:
        raise ValueError(f"{flag} {text} raised {error!r}") from None


def batch_size_of(text: str) -> Any:
    if ".py:" in text:
        return build("--batch-size", text, {})
    try:
        if ".." in text:
            low, high = map(int, text.split(".."))
            return slice(low, high)
        first, *later = text.split(",")
        changes = sorted((float(at), int(size)) for size, at in (x.split("@") for x in later))
        starts, sizes = zip((0.0, int(first)), *changes, strict=True)
    except ValueError:
        advice = f"give a whole number, or a ramp such as 32,128@3000, but got {text!r}"
        raise argparse.ArgumentTypeError(advice) from None

    def ramp(when: float) -> Any:
        return sizes[bisect.bisect(starts, when) - 1]

    ramp.__name__ = text
    return ramp if later else sizes[0]


def _settings(flag: str, text: str, signature: inspect.Signature) -> dict[str, Any]:
    """`a=1,b=2,3` gives a = 1.0 and b = [2.0, 3.0]."""
    values: dict[str, Any] = {}
    for item in re.split(r",(?=[^,]*=)", text) if text else ():
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key.replace("-", "_")
        if not equals or key in values:
            raise ValueError(f"{flag} takes each setting once, as key=value, but got {text!r}")
        values[key] = _value(f"{key} in {flag}", value, signature.parameters.get(key))
    return values


def _value(name: str, text: str, parameter: inspect.Parameter | None) -> Any:
    """What `text` spells, as the type that its parameter declares or defaults to."""
    kind: Any = parameter and parameter.annotation
    if parameter and kind is parameter.empty:
        kind = type(parameter.default)
    if kind in (str, "str"):
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if kind in (bool, "bool"):
        if text not in ("0", "1"):
            raise ValueError(f"{name} must be true or false, but got {text!r}")
        return text == "1"
    if kind in (int, "int") and text.isdecimal():
        return int(text)
    try:
        value = numbers_of(text)
    except ValueError:
        return text
    is_whole = kind in (int, "int") and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def _from_file(flag: str, path: Path, name: str) -> Any:
    path.stat()  # A missing file gets the usual message.
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # As for a script, so that it can import its neighbours.
    try:
        defined = runpy.run_path(str(path), run_name="user_code")
    except (Exception, SystemExit) as error:
        raise ValueError(f"{flag}: running {path} raised {error!r}") from None
    finally:
        sys.path.remove(folder)
    if name not in defined:
        raise ValueError(f"{flag}: {path} defines nothing named {name!r}")
    return defined[name]
