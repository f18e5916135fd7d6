"""The words of the page, as HTML. All that comes from the address or from an error is escaped."""

import math
import re
from html import escape
from typing import NamedTuple

from highline.explorer.script import script_of
from highline.explorer.session import Session
from highline.explorer.state import literal, names_of
from highline.explorer.work import PHASES, Curve
from highline.results.phase_diagram import INFINITE_RISK
from highline.results.plotting import COLOURS


class Stroke(NamedTuple):
    """How a line looks, in the plots and in their legend."""

    colour: str
    width: float
    alpha: float = 1.0
    dash: tuple[int, ...] = ()


INK = "#1c2733"
# Pins lie over the curve, and their dashes differ, so that equal curves all show.
DASHES = (13, 7), (8, 7), (5, 7), (3, 6), (2, 9)
CURVES = [Stroke(COLOURS[0], 3), *(Stroke(COLOURS[k], 3, dash=x) for k, x in enumerate(DASHES, 2))]
LAW, FINITE = Stroke(INK, 1.2, dash=(6, 4)), Stroke("#7a3100", 1.2)
RUN, BAND = Stroke(COLOURS[1], 0.8, 0.5), Stroke(COLOURS[1], 10, 0.22)
MOST_RUNS_DRAWN = 50


def texts_of(session: Session) -> dict[str, str]:
    """The content of each element of page.html, by its id."""
    messages = [f'<p class="{kind}">{_sentence(text)}</p>' for kind, text in session.messages()]
    if waiting := session.progress():
        text, share = waiting
        value = f' value="{share:.3f}"' if share else ""
        messages.insert(0, f'<p class="waiting"><progress{value}></progress> {text}</p>')
    return {
        "caption": _caption(session),
        "phase": _phase(session.curve) + _end(session.curve),
        "legend": _legend(session),
        "messages": "".join(messages),
        "script": escape(script_of(session)),
    }


def _sentence(text: str) -> str:
    """Only a plain word gets a capital, since a symbol such as γ or d would become another."""
    text = re.sub(r"^(a|[a-z]{2,}) ", lambda word: word[0].capitalize(), text)
    return f"{escape(text.rstrip('.'))}."


def _caption(session: Session) -> str:
    plane, busy = session.plane, session.lanes["plane"].job is not None
    if plane is None:
        return "Filling in…" * busy
    source = f"Slopes at t = {literal(plane.state['horizon'])}" if plane.measured else "Theory"
    remark = ", without the schedule" * (session.state["schedule"] != "none")
    return f"{source}{remark}. {'Filling in…' if busy else 'Click a point.'}"


def _phase(curve: Curve) -> str:
    if not (laws := curve.laws):
        return "<h3>No curve</h3>" * bool(curve.notes)
    title = "No law is known" if laws.phase == "unknown" else laws.phase.capitalize()
    place = f"β = {literal(curve.state['beta'])}, δ = {literal(curve.state['delta'])}"
    text = f"<h3>{title} <small>{place}</small></h3><p>{PHASES[laws.phase]}</p>"
    if laws.phase in ("unknown", "divergent", INFINITE_RISK):
        return text
    formulas = " ".join(f"<b>{escape(each)}</b>" for each in laws._sentences())
    formulas = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", formulas)
    formulas = re.sub(r"\^\((.*?)\)", r"<sup>\1</sup>", formulas).replace("-", "−")
    return f"{text}<p>{formulas} {escape(laws.note)}</p>"


def _end(curve: Curve) -> str:
    if not (found := curve.prediction) or not math.isfinite(risk := found.excess_risk[-1]):
        return ""
    t, rate = literal(curve.state["horizon"]), found.learning_rate[-1]
    return f"<p>At t = {t}, the excess risk is {risk:.3g} and the learning rate is {rate:.3g}.</p>"


def _legend(session: Session) -> str:
    names = names_of([curve.state for curve in session.curves])
    curves = zip(session.curves, names, CURVES, strict=False)
    keys = {name: stroke for curve, name, stroke in curves if curve.prediction}
    if any(len(session.curve.asymptote(name)[0]) for name in ("excess_risk", "learning_rate")):
        keys["asymptote"] = LAW
    if (comparison := session.comparison) is not None:
        all_drawn = comparison.simulation.runs <= MOST_RUNS_DRAWN
        keys["runs" if all_drawn else f"the first {MOST_RUNS_DRAWN} runs"] = RUN._replace(alpha=1)
        keys[f"prediction at d = {session.state['d']}"] = FINITE
        if comparison.fluctuations:
            keys["its 90% band"] = BAND
    return "".join(
        f'<span><svg><path d="M0 5h32" stroke="{colour}" stroke-width="{width}" opacity="{alpha}" '
        f'stroke-dasharray="{" ".join(map(str, dash))}"/></svg>{escape(name)}</span>'
        for name, (colour, width, alpha, dash) in keys.items()
    )
