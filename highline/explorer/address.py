"""The page's state as the query of its address, and back."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode

from highline.explorer.controls import CONTROLS, PLANE, RUNS
from highline.explorer.state import State, literal

MOST_PINS = 5
MOST_COMPLAINTS = 3


def query_of(state: State, pins: Sequence[State]) -> str:
    """Defaults are left out. A pinned curve is a query of its own, under the name `pin`."""
    own = _changed(state.of_curve() | {name: state[name] for name in (*PLANE, *RUNS)})
    # The rule is always named, since an empty value would be dropped on its way to the server.
    pinned = [("pin", urlencode({"rule": p["rule"]} | _changed(p.of_curve()))) for p in pins]
    return urlencode([*own.items(), *pinned], safe="=")


def read(pairs: Iterable[tuple[str, str]]) -> tuple[State, list[State], list[str]]:
    """The state, the pinned states, and a sentence for each part that had to be left out."""
    pairs, complaints = list(pairs), list[str]()
    state = _state_of([pair for pair in pairs if pair[0] != "pin"], complaints)
    queries = [text for name, text in pairs if name == "pin"]
    pins = [_state_of(parse_qsl(text, True), complaints) for text in queries[:MOST_PINS]]
    if len(queries) > MOST_PINS:
        complaints.append(f"Only the first {MOST_PINS} pinned curves of the address are shown.")
    if (more := len(complaints) - MOST_COMPLAINTS) > 0:
        complaints[MOST_COMPLAINTS:] = [f"The address has {more} more fault{'s' * (more > 1)}."]
    return state, pins, complaints


def _changed(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: literal(v) for name, v in values.items() if v != CONTROLS[name].default}


def _state_of(pairs: Iterable[tuple[str, str]], complaints: list[str]) -> State:
    values = {}
    for name, text in pairs:
        if name not in CONTROLS:
            complaints.append(f"The address names {reprlib.repr(name)}, which is not a control.")
            continue
        try:
            values[name] = CONTROLS[name].parse(text)
        except ValueError as wanted:
            complaints.append(
                f"The address gives {name} as {reprlib.repr(text)}, but it must be {wanted}. "
                "The default is used."
            )
    return State().but(**values)
