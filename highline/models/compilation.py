"""From a loss's methods to its plug-ins, by the cheapest route that its code allows."""

import functools
import math
from typing import Any

import numpy as np

from highline.base.arrays import Floats
from highline.base.frozen import UserCode
from highline.jit import plugins
from highline.jit.members import members_of
from highline.models import templates
from highline.models.base import Loss, Sample
from highline.models.compiled import CompiledLoss
from highline.models.evaluation import evaluate_slopes
from highline.models.grids import COARSEST_GRID
from highline.models.least_squares import is_least_squares
from highline.numerics.kinks import find_core, find_kinks

# A `unit` below this means that f′ keeps the digits of a small residual.
EXACT_UNIT = 1e-12


def compile_loss(loss: Loss, b22: float, noise_variance: float) -> CompiledLoss:
    """The loss on its coarsest grid, with nothing yet known of its optimum."""
    if isinstance(loss, UserCode):
        loss()
    # A user's code may have changed, and a quadrature depends on the noise.
    is_settled = type(loss).__module__.startswith("highline.") and loss._has_closed_form()
    compiled = _settled(loss) if is_settled else _compile(loss, noise_variance)
    return compiled._replace(b22=b22, noise_variance=noise_variance, scratch=np.zeros(8))


def compile_value(loss: Loss) -> int:
    """The address of f itself, which few rules need. It takes the compiled loss's settings."""
    methods = _methods(loss)
    members = members_of(loss, methods.values())
    return plugins.compile_plugin(templates.sample_template, members, {"METHOD": methods["value"]})


@functools.cache
def _settled(loss: Loss) -> CompiledLoss:
    return _compile(loss, 0.0)


def _compile(loss: Loss, noise_variance: float) -> CompiledLoss:
    if is_least_squares(loss):
        return CompiledLoss(np.zeros(1), np.zeros(0), np.zeros(8), least_squares=True)
    methods = _methods(loss)
    members = members_of(loss, methods.values())

    def address(template: Any, name: str) -> int:
        return plugins.compile_plugin(template, members, {"METHOD": methods[name]})

    compiled = CompiledLoss(
        members.settings(loss),
        np.zeros(0),
        np.zeros(8),
        derivative=address(templates.sample_template, "derivative"),
        reads_uniform="uniform" in members.words,
    )
    if "averages" in methods:
        return compiled._replace(averages=address(templates.closed_form_template, "averages"))
    if compiled.reads_uniform:
        raise TypeError(
            f"the loss {type(loss).__name__} draws its label, so it must also define averages"
        )
    residual_only = "residual" in members.words and not members.words & {"x", "x_star"}
    additive = residual_only and _is_additive(loss, noise_variance)
    slopes = functools.partial(_slopes, compiled)
    kinks, core = (find_kinks(slopes), find_core(slopes)) if additive else (np.zeros(0), math.inf)
    grid = COARSEST_GRID._replace(unit=_unit(compiled), core=core, kinks=len(kinks))
    # Even nodes may all miss a narrow core. But only their rule allows for rounding in f′.
    has_panels = len(kinks) or (core < math.inf and grid.unit < EXACT_UNIT)
    template = templates.piecewise_template if has_panels else templates.quadrature_template
    code = {"VALUE": methods["value"], "DERIVATIVE": methods["derivative"]}
    return compiled._replace(
        averages=plugins.compile_plugin(template, members, code),
        grid=np.r_[grid, kinks],
        residual_only=residual_only,
        additive=additive,
    )


def _methods(loss: Loss) -> dict[str, Any]:
    name = type(loss).__name__
    methods = plugins.methods_of(loss, Loss, ("value", "derivative", "averages"))
    if not {"value", "derivative"} <= methods.keys():
        raise TypeError(f"the loss {name} must define value(self, sample) and derivative")
    for cls in type(loss).__mro__:
        if "averages" in vars(cls):
            # One of ours may also give A − C without the subtraction.
            return (
                methods | {"averages": vars(cls)["_averages"]}
                if "_averages" in vars(cls) and cls.__module__.startswith("highline.")
                else methods
            )
        if "averages" in methods and {"value", "derivative"} & vars(cls).keys():
            raise TypeError(
                f"the loss {name} changes f but inherits the averages of another loss; "
                "define averages too, or derive it from Loss"
            )
    return methods


def _is_additive(loss: Loss, noise_variance: float) -> bool:
    """Whether the noise only shifts the residual, which takes a dimension off the averages."""
    generator, count = np.random.default_rng(0), 64
    residuals = generator.standard_normal(count) * np.geomspace(0.01, 100, count)
    # A loss may treat only the tails apart, as outliers, so these span all that an average sees.
    noises = generator.permutation(np.linspace(-1, 1, count)) * COARSEST_GRID.radius
    draws = np.c_[residuals, noises] * math.sqrt(noise_variance)
    try:
        return all(
            math.isclose(
                method(Sample(0.0, 0.0, residual, noise, 0.5)),
                method(Sample(0.0, 0.0, residual - noise, 0.0, 0.5)),
                rel_tol=1e-11,
            )
            for residual, noise in draws.tolist()
            for method in (loss.value, loss.derivative)
        )
    except (ArithmeticError, ValueError):
        return False


def _slopes(loss: CompiledLoss, residuals: Floats) -> Floats:
    slopes = np.empty(len(residuals))
    evaluate_slopes(loss, residuals, slopes)
    return slopes


def _unit(loss: CompiledLoss) -> float:
    """The size of the numbers that f′ adds a small x to, from the least x that it notices."""
    residuals = np.r_[0.0, 2.0 ** np.arange(-100, -40)]
    slopes = _slopes(loss, residuals)
    return float(residuals[np.argmax(slopes != slopes[0])] * 2.0**52)
