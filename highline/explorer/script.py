"""The Python that reproduces what is on the screen."""

from collections.abc import Sequence

from highline.explorer import work
from highline.explorer.plane import BETA, DELTA, Plane
from highline.explorer.state import Call, State, literal

PANELS = 'quantities=["excess_risk", "learning_rate"]'


def script_of(
    curve: work.Curve, pins: Sequence[work.Curve], plane: Plane | None, ran: bool, tuned: bool
) -> str:
    state, batch = curve.state, "".join(f", {k}={v}" for k, v in curve.state.batch().items())
    lines = ["import highline as hl", "", f"problem = {state.problem()}", f"rule = {state.rule()}"]
    if curve.laws:
        lines.append(f"laws = hl.asymptotics(problem, rule{batch})")
    if curve.prediction:
        lines += [
            f"curve = {work.prediction_call(state, 'problem', 'rule')}",
            f"panels = dict({PANELS})",
            "figure = curve.plot(asymptotes=laws, **panels)",
        ]
    for number, pin in enumerate(pins, 1):
        if pin.prediction:
            call = work.prediction_call(pin.state, pin.state.problem(), pin.state.rule())
            lines.append(f"pinned_{number} = {call}")
            lines += [f"pinned_{number}.plot(figure.axes, **panels)"] * bool(curve.prediction)
    if ran:
        lines += [
            "",
            f"runs = {work.simulation_call(state, 'problem', 'rule')}",
            f"comparison = hl.compare(hl.predict(runs.problem, rule, runs.t{batch}), runs)",
            "print(comparison)",
        ]
    if tuned:
        bounds = work.bounds_of(state)
        family = f"lambda {', '.join(bounds)}: {state.but(**{n: n for n in bounds}).rule()}"
        settings = {"bounds": bounds, **state.batch(), "rtol": work.RTOL}
        lines += ["", f"tuning = {Call('tune', 'problem', family, state['horizon'], **settings)}"]
    if plane:
        lines += ["", *_plane_lines(plane.state, plane.side, plane.measured)]
    return "\n".join(lines)


def _plane_lines(state: State, side: int, measured: bool) -> list[str]:
    lines = [
        f"{name} = [{literal(length)} * (i + 0.5) / {side} for i in range({side})]"
        for name, length in (("betas", BETA), ("deltas", DELTA))
    ]
    if measured:
        settings = {"noise_std": state["noise"], **state.batch(), "t_max": state["horizon"]}
        call = Call("phase_diagram", state.rule(), beta="betas", delta="deltas", **settings)
        return [*lines, f"plane = {call}"]
    problem = state.but(beta="beta", delta="delta").problem()
    call = Call("asymptotics", problem, state.rule(), **state.batch())
    return [*lines, f"plane = [[{call} for delta in deltas] for beta in betas]"]
