"""Every control of the page. The widgets, the address and the Python shown all come from here."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class Number(NamedTuple):
    """A slider. On a logarithmic one, `step` is in decades."""

    label: str
    default: float
    low: float
    high: float
    step: float = 0.05
    logarithmic: bool = True
    whole: bool = False

    def position(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value

    def value_at(self, position: float) -> float:
        return self.nearest(10**position if self.logarithmic else position)

    def nearest(self, value: float) -> float:
        """The nearest value in range that the slider shows in full."""
        value = min(max(value, self.low), self.high)
        return round(value) if self.whole else float(f"{round(value, 9) + 0.0:.3g}")

    def parse(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not self.low <= value <= self.high or (self.whole and value % 1):
            kind = "a whole number" if self.whole else "a number"
            raise ValueError(f"{kind} from {self.low:g} to {self.high:g}")
        return int(value) if self.whole else value


class Option(NamedTuple):
    """An entry of a menu: a class of highline's, and the slider that gives each of its keywords."""

    label: str
    maker: str = ""
    sliders: Mapping[str, str] = {}


class Menu(NamedTuple):
    """A choice, whose first option is the default."""

    label: str
    options: Mapping[str, Option]

    @property
    def default(self) -> str:
        return next(iter(self.options))

    def parse(self, text: str) -> str:
        if text not in self.options:
            raise ValueError(f"one of {', '.join(self.options)}")
        return text


def _linear(label: str, default: float, high: float, step: float) -> Number:
    return Number(label, default, 0.0, high, step, logarithmic=False)


def _option(label: str, maker: str, *same_name: str, **renamed: str) -> Option:
    return Option(label, maker, {name: name for name in same_name} | renamed)


NUMBERS = {
    "beta": _linear("Spectrum β", 0.2, 0.95, 0.01),
    "delta": _linear("Initial error δ", 1.3, 2.0, 0.01),
    "noise": _linear("Label noise ω", 0.0, 1.0, 0.01),
    "horizon": Number("Horizon t", 1e6, 10.0, 1e12, 0.25),
    "batch": Number("Batch size", 1, 1, 1024, math.log10(2), whole=True),
    "gamma": Number("Rate γ", 1.0, 1e-3, 100.0),
    "eta": Number("Scale η", 1.0, 0.01, 100.0),
    "b": Number("Start b", 1.0, 0.01, 100.0),
    "radius": Number("Radius", 0.01, 1e-4, 10.0),
    "forgetting": Number("Forgetting rate", 1.0, 1e-3, 100.0),
    "friction": Number("Friction Δ", 1.0, 0.01, 100.0),
    "strength": Number("Strength μ₀", 0.5, 0.01, 10.0),
    "decay": _linear("Decay κ₃", 0.0, 1.0, 0.05),
    "power": _linear("Weight's power ρ", 0.0, 8.0, 0.25),
    "window": Number("Average's forgetting rate", 0.01, 1e-6, 1.0),
    "warmup": _linear("Warm-up's share", 0.0, 0.5, 0.01),
    "d": Number("d", 500, 50, 50_000, 0.1, whole=True),
    "runs": Number("Runs", 16, 5, 100, 1, logarithmic=False, whole=True),
    "steps": Number("Most steps", 1e5, 1e3, 1e8, 0.25),
}
MENUS = {
    "rule": Menu(
        "Rule",
        {
            "adagrad-norm": _option("AdaGrad-Norm", "AdaGradNorm", "eta", "b"),
            "constant": _option("Constant rate", "Constant", "gamma"),
            "polyak": _option("Polyak", "Polyak"),
            "line-search": _option("Line search", "LineSearch"),
            "rmsprop-norm": _option(
                "RMSprop-Norm", "RMSpropNorm", "eta", "b", forgetting_rate="forgetting"
            ),
            "dog": _option("DoG", "DoG", "radius", "b"),
            "d-adaptation": _option("D-Adaptation", "DAdaptation", "radius", "b"),
            "implicit": _option("Implicit SGD", "Implicit", "gamma"),
            "adam": _option("Adam", "Adam", "gamma"),
            "normalised": _option("Normalised SGD", "Normalised", "gamma"),
            "sign-sgd": _option("Sign SGD", "SignSGD", "gamma"),
        },
    ),
    "momentum": Menu(
        "Momentum",
        {
            "none": Option("No momentum"),
            "heavy-ball": _option("Heavy ball", "Momentum", "friction"),
            "dana": _option("DANA", "DANA", "strength", "decay"),
        },
    ),
    "averaging": Menu(
        "Averaging",
        {
            "none": Option("No averaging"),
            "polynomial": _option("Polynomial average", "Averaged", "power"),
            "moving": _option("Moving average", "Averaged", forgetting_rate="window"),
            "schedule-free": _option("Schedule-Free", "ScheduleFree", "power"),
        },
    ),
    "schedule": Menu(
        "Schedule",
        {
            "none": Option("No schedule"),
            "cosine": _option("Cosine decay", "Cosine", "warmup"),
            "linear": _option("Linear decay", "Linear", "warmup"),
            "wsd": _option("Warm-up, stable, decay", "WarmupStableDecay", "warmup"),
        },
    ),
    "colour": Menu(
        "Colour",
        {"excess_risk": Option("Risk's exponent"), "learning_rate": Option("Rate's exponent")},
    ),
    "source": Menu(
        "Source",
        {"theory": Option("Theory, where known"), "measured": Option("Slope at the horizon")},
    ),
}
CONTROLS: dict[str, Number | Menu] = {**NUMBERS, **MENUS}

PROBLEM = "beta", "delta", "noise", "horizon", "batch"
ALGORITHM = "rule", "momentum", "averaging", "schedule"
RUNS = "d", "runs", "steps"
PLANE = "colour", "source"
