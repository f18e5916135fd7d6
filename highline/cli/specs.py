"""Objects spelled as text: `name:key=value,key=value`, or `file.py:Name:key=value`."""

import functools
import inspect
import math
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from highline import optim
from highline.algorithms.rules.adagrad_norm import AdaGradNorm
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.d_adaptation import DAdaptation
from highline.algorithms.rules.dog import DoG
from highline.algorithms.rules.implicit import Implicit
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.polyak import Polyak
from highline.algorithms.rules.rmsprop_norm import RMSpropNorm
from highline.algorithms.rules.shapes import Cosine, Linear, WarmupStableDecay
from highline.algorithms.updates.adam import AdaGrad, Adam, RMSprop
from highline.algorithms.updates.averaging import Averaged, ScheduleFree
from highline.algorithms.updates.bcos import BCOS, SignSGD
from highline.algorithms.updates.clipping import Clipped, Normalised
from highline.algorithms.updates.momentum import DANA, Momentum
from highline.algorithms.updates.sampled_rates import Armijo, StochasticPolyak
from highline.algorithms.updates.weight_decay import WeightDecay
from highline.base import checks
from highline.jit.members import signature_of
from highline.models.least_squares import LeastSquares
from highline.models.logistic import Logistic
from highline.models.phase_retrieval import PhaseRetrieval
from highline.problem.problem import Problem
from highline.problem.spectra.eigenvalues import Eigenvalues, Isotropic
from highline.problem.spectra.marchenko_pastur import MarchenkoPastur
from highline.problem.spectra.power_law import PowerLaw

Table = Mapping[str, Callable[..., Any]]
_WORDS = {"true": True, "false": False, "none": None}


def _eigenvalues(values: Any, multiplicities: Any = None) -> Eigenvalues:
    def listed(value: Any) -> Any:
        return [value] if isinstance(value, float) else value

    return Eigenvalues(listed(values), multiplicities=listed(multiplicities))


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
    checks.number("until", until, above=0)
    return lambda t: min(t / until, 1.0)


def _power(exponent: float) -> Callable[[float], float]:
    checks.number("exponent", exponent)
    return lambda t: math.pow(1 + t, -exponent)


SPECTRA: Table = {
    "power-law": PowerLaw,
    "isotropic": Isotropic,
    "marchenko-pastur": MarchenkoPastur,
    "eigenvalues": _eigenvalues,
    # These have no limit of large d, so they are partial functions of d that give a whole problem.
    "scaling-law": _scaling_law,
    "random-features": _random_features,
}
LOSSES: Table = {
    "least-squares": LeastSquares,
    "logistic": Logistic,
    "phase-retrieval": PhaseRetrieval,
}
RULES: Table = {
    "adagrad-norm": AdaGradNorm,
    "constant": Constant,
    "polyak": Polyak,
    "line-search": LineSearch,
    "rmsprop-norm": RMSpropNorm,
    "dog": DoG,
    "d-adaptation": DAdaptation,
    "implicit": Implicit,
    "bcos": BCOS,
    "sign-sgd": SignSGD,
    "normalised": Normalised,
    "stochastic-polyak": StochasticPolyak,
    "armijo": Armijo,
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
    "adagrad": optim.Adagrad,
}
# These names mean PyTorch's optimisers, unless the rate is given as gamma.
RULES_WITH_GAMMA: Table = {**RULES, "adam": Adam, "rmsprop": RMSprop, "adagrad": AdaGrad}
WRAPPERS: Table = {
    "clipped": Clipped,
    "momentum": Momentum,
    "dana": DANA,
    "weight-decay": WeightDecay,
    "averaged": Averaged,
    "schedule-free": ScheduleFree,
}
SCHEDULES: Table = {
    "cosine": Cosine,
    "linear": Linear,
    "warmup-stable-decay": WarmupStableDecay,
    "warm-up": _warm_up,
    "power": _power,
}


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
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return text
    if len(numbers) > 1:
        return numbers
    return int(numbers[0]) if kind in (int, "int") and numbers[0].is_integer() else numbers[0]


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
