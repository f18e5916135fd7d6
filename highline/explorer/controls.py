"""Every control of the page. The widgets, the address and the Python shown all come from here."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple


class Number(NamedTuple):
    """A box to type in, and a slider from `low` to `high` if it has a `step`.

    A slider that starts above 0 is logarithmic, and its step is in decades. Its ends do not limit
    what can be typed: highline itself refuses what makes no sense or costs too much.
    """

    label: str
    default: float
    low: float = 1
    high: float = math.inf
    step: float = 0.0
    whole: bool = False

    def notch_of(self, value: float) -> int:
        value = min(value, self.high)
        return round((math.log10(value) - math.log10(self.low) if self.low else value) / self.step)

    def value_at(self, notch: int) -> float:
        if not self.low:
            return round(notch * self.step, 9)
        value = self.low * 10 ** (notch * self.step)
        return round(value) if self.whole else float(f"{value:.2g}")

    def parse(self, text: str) -> float:
        # The page itself writes 100,000. Any other comma may be a decimal one, and is refused.
        if self.whole and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text.strip()):
            text = text.replace(",", "")
        try:
            value = float(text.replace("−", "-"))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf or (self.low and not value) or (self.whole and value % 1):
            kind = "a whole number" if self.whole else "a number"
            least = "above 0" if self.low else "of 0 or more"
            raise ValueError(f"{kind} {least}, such as {self.default:g}")
        return int(value) if self.whole else abs(value)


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

    @property
    def sliders(self) -> list[str]:
        """Those of all its options."""
        return list(dict.fromkeys(n for o in self.options.values() for n in o.sliders.values()))


def _option(label: str, maker: str, *same_name: str, **renamed: str) -> Option:
    return Option(label, maker, {name: name for name in same_name} | renamed)


NUMBERS = {
    "beta": Number("Spectrum β", 0.2, 0, 0.95, 0.01),
    "delta": Number("Initial error δ", 1.3, 0, 2.0, 0.01),
    "noise": Number("Label noise ω", 0.0, 0, 1.0, 0.01),
    "horizon": Number("Horizon t", 1e6, 10.0, 1e12, 0.25),
    "batch": Number("Batch size", 1, 1, 1024, math.log10(2), whole=True),
    "gamma": Number("Rate γ", 1.0, 1e-3, 100.0, 0.05),
    "eta": Number("Scale η", 1.0, 0.01, 100.0, 0.05),
    "b": Number("Start b", 1.0, 0.01, 100.0, 0.05),
    "radius": Number("Radius", 0.01, 1e-4, 10.0, 0.05),
    "forgetting": Number("Forgetting rate", 1.0, 1e-3, 100.0, 0.05),
    "friction": Number("Friction Δ", 1.0, 0.01, 100.0, 0.05),
    "strength": Number("Strength μ₀", 0.5, 0.01, 10.0, 0.05),
    "decay": Number("Decay κ₃", 0.0, 0, 1.0, 0.05),
    "power": Number("Weight's power ρ", 0.0, 0, 8.0, 0.25),
    "window": Number("Forgetting rate", 0.01, 1e-6, 1.0, 0.05),
    "warmup": Number("Warm-up's share", 0.0, 0, 0.5, 0.01),
    "d": Number("d", 500, whole=True),
    "runs": Number("Runs", 16, whole=True),
    "steps": Number("Most steps", 100_000, whole=True),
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
        {"theory": Option("Theory, if known"), "measured": Option("Slope at the horizon")},
    ),
}
CONTROLS: dict[str, Number | Menu] = {**NUMBERS, **MENUS}

PROBLEM = "beta", "delta", "noise", "horizon", "batch"
ALGORITHM = "rule", "momentum", "averaging", "schedule"
RUNS = "d", "runs", "steps"
PLANE = "colour", "source"
