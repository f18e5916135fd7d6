"""The words of the page, as HTML. All that comes from the address or from an error is escaped."""

import re
from html import escape

from highline.explorer.session import Session
from highline.explorer.state import literal
from highline.explorer.work import PHASES, Curve
from highline.results.phase_diagram import INFINITE_RISK
from highline.results.plotting import COLOURS

INK, RUNS_COLOUR, FINITE_COLOUR = "#1c2733", COLOURS[1], "#7a3100"
# Those of the curve and of each pin.
CURVE_COLOURS = (COLOURS[0], *COLOURS[2:])


def texts_of(session: Session) -> dict[str, str]:
    """The content of each element of page.html, by its id."""
    messages = [
        f'<p class="{kind}">{escape(text[0].upper() + text[1:].rstrip("."))}.</p>'
        for kind, text in session.messages()
    ]
    if waiting := session.progress():
        text, share = waiting
        value = f' value="{share:.3f}"' if share else ""
        messages.insert(0, f'<p class="waiting"><progress{value}></progress> {text}</p>')
    return {
        "caption": _caption(session),
        "phase": _phase(session.curve),
        "legend": _legend(session),
        "messages": "".join(messages),
        "script": escape(session.script()),
    }


def _caption(session: Session) -> str:
    plane, busy = session.plane, session.lanes["plane"].job is not None
    if plane is None:
        return "Filling in…" * busy
    source = f"Slopes at t = {literal(plane.state['horizon'])}" if plane.measured else "Theory"
    remark = ", without the schedule" * (session.state["schedule"] != "none")
    return f"{source}{remark}. {'Filling in…' if busy else 'Click a point.'}"


def _phase(curve: Curve) -> str:
    if not (laws := curve.laws):
        return ""
    title = "No law is known" if laws.phase == "unknown" else laws.phase.capitalize()
    place = f"β = {literal(curve.state['beta'])}, δ = {literal(curve.state['delta'])}"
    text = f"<h3>{title} <small>{place}</small></h3><p>{PHASES[laws.phase]}</p>"
    if laws.phase in ("unknown", "divergent", INFINITE_RISK):
        return text
    formulas = escape(" ".join(laws._sentences()))
    formulas = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", formulas)
    formulas = re.sub(r"\^\((.*?)\)", r"<sup>\1</sup>", formulas).replace("-", "−")
    return f"{text}<p><b>{formulas}</b> {escape(laws.note)}</p>"


def _legend(session: Session) -> str:
    curves = zip((session.curve, *session.pins), session.names(), CURVE_COLOURS, strict=False)
    keys = [(f"3px solid {colour}", name) for curve, name, colour in curves if curve.prediction]
    if any(len(session.curve.asymptote(name)[0]) for name in ("excess_risk", "learning_rate")):
        keys.append((f"2px dashed {INK}", "asymptote"))
    if (comparison := session.comparison) is not None:
        keys.append((f"1px solid {RUNS_COLOUR}", "runs"))
        keys.append((f"2px solid {FINITE_COLOUR}", f"prediction at d = {session.state['d']}"))
        if comparison.fluctuations:
            keys.append((f"10px solid {RUNS_COLOUR}40", "its 90% band"))
    kind = ' class="runs"' * (comparison is not None)  # The page then makes room for their ratio.
    return "".join(
        f'<span{kind}><i style="border-top: {line}"></i>{escape(name)}</span>'
        for line, name in keys
    )
