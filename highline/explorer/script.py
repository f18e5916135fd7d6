"""The Python that reproduces what is on the screen."""

from highline.explorer import work
from highline.explorer.plane import BETA, DELTA, Plane
from highline.explorer.session import Session
from highline.explorer.state import Call, literal

PANELS = '["excess_risk", "learning_rate"]'
IMPORTS = "import matplotlib.pyplot as plt", "import numpy as np", "import highline as hl", ""


def script_of(session: Session) -> str:
    state, curve = session.state, session.curve
    batch = "".join(f", {name}={size}" for name, size in state.batch().items())
    lines = [*IMPORTS, f"problem = {state.problem()}", f"rule = {state.rule()}"]
    if curve.laws:
        lines += [f"laws = hl.asymptotics(problem, rule{batch})", "print(laws)"]
    if curve.prediction:
        lines += [f"curve = {work.prediction_call(state, 'problem', 'rule')}", "print(curve)"]
    if any(each.prediction for each in session.curves):
        lines += [
            '_, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")',
            f"panels = dict(axes=axes, quantities={PANELS})",
        ]
    if curve.prediction:
        lines.append('curve.plot(asymptotes=laws, label="curve", **panels)')
    for number, pin in enumerate(session.pins, 1):
        if pin.prediction:
            call = work.prediction_call(pin.state, pin.state.problem(), pin.state.rule())
            lines.append(f"pinned_{number} = {call}")
            lines.append(f'pinned_{number}.plot(label="pin {number}", linestyle=":", **panels)')
    if session.comparison is not None:
        lines += [
            "",
            f"runs = {work.simulation_call(state, 'problem', 'rule')}",
            f"comparison = hl.compare(hl.predict(runs.problem, rule, runs.t{batch}), runs)",
            "print(comparison)",
            f"comparison.plot(quantities={PANELS})",
        ]
    if session.tuned_from:
        bounds = work.bounds_of(session.tuned_from)
        family = f"lambda {', '.join(bounds)}: {state.but(**{n: n for n in bounds}).rule()}"
        settings = {"bounds": bounds, **state.batch(), "rtol": work.RTOL}
        call = Call("tune", "problem", family, state["horizon"], **settings)
        lines += ["", f"tuning = {call}", "print(tuning)"]
    if session.plane:
        lines += ["", *_plane_lines(session.plane, state["colour"])]
    return "\n".join([*lines, "plt.show()"])


def _plane_lines(plane: Plane, quantity: str) -> list[str]:
    state, side = plane.state, plane.side
    lines = [
        f"{name} = [{literal(length)} * (i + 0.5) / {side} for i in range({side})]"
        for name, length in (("betas", BETA), ("deltas", DELTA))
    ]
    if plane.measured:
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
