"""The Python that reproduces what is on the screen."""

from collections.abc import Sequence

from highline.explorer import work
from highline.explorer.plane import BETA, DELTA, Plane
from highline.explorer.state import Call, State, literal

PANELS = '["excess_risk", "learning_rate"]'
IMPORTS = "import matplotlib.pyplot as plt", "import numpy as np", "import highline as hl", ""


def script_of(
    curves: Sequence[work.Curve], plane: Plane | None, ran: bool, tuned_from: State | None
) -> str:
    """`curves` are the curve and the pins, and `tuned_from` is the state before Tune, if any."""
    curve, *pins = curves
    state, batch = curve.state, "".join(f", {k}={v}" for k, v in curve.state.batch().items())
    lines = [*IMPORTS, f"problem = {state.problem()}", f"rule = {state.rule()}"]
    if curve.laws:
        lines += [f"laws = hl.asymptotics(problem, rule{batch})", "print(laws)"]
    if curve.prediction:
        lines += [f"curve = {work.prediction_call(state, 'problem', 'rule')}", "print(curve)"]
    if any(each.prediction for each in curves):
        lines += [
            '_, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")',
            f"panels = dict(axes=axes, quantities={PANELS})",
        ]
    if curve.prediction:
        lines.append('curve.plot(asymptotes=laws, label="curve", **panels)')
    for number, pin in enumerate(pins, 1):
        if pin.prediction:
            call = work.prediction_call(pin.state, pin.state.problem(), pin.state.rule())
            lines.append(f"pinned_{number} = {call}")
            lines.append(f'pinned_{number}.plot(label="pin {number}", linestyle=":", **panels)')
    if ran:
        lines += [
            "",
            f"runs = {work.simulation_call(state, 'problem', 'rule')}",
            f"comparison = hl.compare(hl.predict(runs.problem, rule, runs.t{batch}), runs)",
            "print(comparison)",
            f"comparison.plot(quantities={PANELS})",
        ]
    if tuned_from:
        bounds = work.bounds_of(tuned_from)
        family = f"lambda {', '.join(bounds)}: {state.but(**{n: n for n in bounds}).rule()}"
        settings = {"bounds": bounds, **state.batch(), "rtol": work.RTOL}
        call = Call("tune", "problem", family, state["horizon"], **settings)
        lines += ["", f"tuning = {call}", "print(tuning)"]
    if plane:
        lines += ["", *_plane_lines(plane.state, plane.side, plane.measured, state["colour"])]
    return "\n".join([*lines, "plt.show()"])


def _plane_lines(state: State, side: int, measured: bool, quantity: str) -> list[str]:
    lines = [
        f"{name} = [{literal(length)} * (i + 0.5) / {side} for i in range({side})]"
        for name, length in (("betas", BETA), ("deltas", DELTA))
    ]
    if measured:
        settings = {"noise_std": state["noise"], **state.batch(), "t_max": state["horizon"]}
        call = Call("phase_diagram", state.rule(), beta="betas", delta="deltas", **settings)
        return [*lines, f"plane = {call}", "plane.plot()"]
    problem = state.but(beta="beta", delta="delta").problem()
    exponent = f"{Call('asymptotics', problem, state.rule(), **state.batch())}.{quantity}_exponent"
    return [
        *lines,
        f"plane = np.array([[{exponent} for delta in deltas] for beta in betas], float)",
        '_, panel = plt.subplots(subplot_kw=dict(xlabel="delta", ylabel="beta"))',
        f'plt.colorbar(panel.pcolormesh(deltas, betas, plane), label="{quantity}_exponent")',
    ]
