"""What the controls say, and the calls to highline that it stands for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import highline as hl
from highline.explorer.controls import ALGORITHM, CONTROLS, MENUS, PROBLEM, Option


class Call:
    """A call of one of highline's public names. It can be made, or be printed as Python.

    The page computes with the calls that it prints, so the two cannot differ, and no text is run.
    """

    def __init__(self, name: str, /, *arguments: Any, **keywords: Any) -> None:
        self.name, self.arguments, self.keywords = name, arguments, keywords

    def make(self) -> Any:
        arguments = [each.make() if isinstance(each, Call) else each for each in self.arguments]
        return getattr(hl, self.name)(*arguments, **self.keywords)

    def __str__(self) -> str:
        keywords = [f"{name}={literal(value)}" for name, value in self.keywords.items()]
        return f"hl.{self.name}({', '.join([*map(literal, self.arguments), *keywords])})"


def literal(value: object) -> str:
    """A number in its shortest exact form, as in 1e6. Anything else is its `str`."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    return str(value)


@dataclasses.dataclass(frozen=True)
class State:
    """The value of every control, by name."""

    values: Mapping[str, Any] = dataclasses.field(
        default_factory=lambda: {name: control.default for name, control in CONTROLS.items()}
    )

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def but(self, **changes: Any) -> "State":
        return State({**self.values, **changes})

    def option(self, menu: str) -> Option:
        return MENUS[menu].options[self[menu]]

    def of_curve(self) -> dict[str, Any]:
        """The values that the curve depends on, which leaves out the hidden sliders."""
        chosen = [name for m in ALGORITHM for name in (m, *self.option(m).sliders.values())]
        return {name: self[name] for name in (*PROBLEM, *chosen)}

    def problem(self) -> Call:
        noise = {"noise_std": self["noise"]} if self["noise"] else {}
        return Call("Problem", Call("PowerLaw", self["beta"]), delta=self["delta"], **noise)

    def rule(self) -> Call:
        rule = Call(self.option("rule").maker, **self._keywords("rule"))
        for menu in "momentum", "averaging":
            if maker := self.option(menu).maker:
                rule = Call(maker, rule, **self._keywords(menu))
        if maker := self.option("schedule").maker:
            warmup = float(f"{self['warmup'] * self['horizon']:.6g}")
            rule = Call("Scaled", rule, Call(maker, self["horizon"], warmup=warmup))
        return rule

    def batch(self) -> dict[str, Any]:
        """The keyword for the batch size, if it needs one."""
        return {"batch_size": self["batch"]} if self["batch"] > 1 else {}

    def _keywords(self, menu: str) -> dict[str, Any]:
        return {keyword: self[name] for keyword, name in self.option(menu).sliders.items()}


def names_of(states: list[State]) -> list[str]:
    """A name for the curve and each pin: its algorithm, and the numbers that set it apart."""
    used = [state.of_curve() for state in states]
    names: list[str] = []
    for state, values in zip(states, used, strict=True):
        parts = [state.option(menu).label for menu in ALGORITHM if state.option(menu).maker]
        numbers = [
            f"{_symbol(name)} = {literal(value)}"
            for name, value in values.items()
            if name not in MENUS and any(other.get(name, value) != value for other in used)
        ]
        pin = f"Pin {len(names)}: " if names else ""
        names.append(pin + ", ".join([" + ".join(parts), *numbers]))
    return names


def _symbol(name: str) -> str:
    """The symbol that ends a slider's label, as in "Scale η", or else the slider's name."""
    last = CONTROLS[name].label.split()[-1]
    return last if len(last) <= 2 else name
