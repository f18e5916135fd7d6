"""One tab: its state, its results, and what each action does to them."""

import reprlib
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

import highline as hl
from highline.explorer import address, work
from highline.explorer.controls import CONTROLS, NUMBERS, RUNS
from highline.explorer.lanes import Job, Lane, Post
from highline.explorer.plane import Plane, planes_of, subject_of
from highline.explorer.state import State, literal, names_of

# The plane waits until a slider rests, so that the curve has the processor to itself.
PLANE_DELAY = 0.25
PATIENCE = 0.4
COMPILING = "The first use of an algorithm compiles it, which can take up to a minute."


class Message(NamedTuple):
    kind: str  # "note", "warning", or the verdict of a comparison
    text: str


class Session:
    """`post` runs a function on the thread that owns the session, and then redraws the page."""

    def __init__(self, query: Iterable[tuple[str, str]], post: Post) -> None:
        self.state, pinned, complaints = address.read(query)
        self.curve = work.Curve(self.state)
        self.pins = [work.Curve(state) for state in pinned]
        self.plane: Plane | None = None
        self.comparison: hl.Comparison | None = None
        self.refusal = ""  # why the latest action did nothing
        self.tuned_from: State | None = None
        self._said = [Message("warning", text) for text in complaints]
        self._plane_subject: State | None = None
        self._plane_failure = ""
        self.lanes = {name: Lane(post) for name in ("pins", "plane", "button")}
        self.lanes["curve"] = Lane(post, PATIENCE)

    def start(self) -> None:
        self._solve_curve()
        self._fill_plane()
        self._solve_pins([pin.state for pin in self.pins])

    def change(self, **values: Any) -> None:
        before, self.state = self.state, self.state.but(**values)
        moved = self.state.of_curve() != before.of_curve()
        if moved or any(self.state[name] != before[name] for name in RUNS):
            self.lanes["button"].cancel()
            self.comparison, self.tuned_from, self._said = None, None, []
        if moved:
            self._solve_curve()
        self._fill_plane()

    def enter(self, name: str, text: str) -> None:
        try:
            value = CONTROLS[name].parse(text)
        except ValueError as wanted:
            given = reprlib.repr(text)
            raise ValueError(f"{CONTROLS[name].label} must be {wanted}, but got {given}") from None
        self.change(**{name: value})

    def slide(self, name: str, notch: str) -> None:
        self.change(**{name: NUMBERS[name].value_at(int(notch))})

    def pin(self) -> None:
        """Keep the curve on the screen, in place of the oldest pin if there are too many."""
        if not self.curve.prediction:
            raise ValueError("There is no curve to pin")
        if any(pin.state.of_curve() == self.curve.state.of_curve() for pin in self.pins):
            raise ValueError("This curve is already pinned")
        self.pins = [*self.pins, self.curve][-address.MOST_PINS :]

    def unpin(self) -> None:
        self.lanes["pins"].cancel()
        self.pins = []

    def run(self) -> None:
        def done(comparison: hl.Comparison, warnings: list[str]) -> None:
            self.comparison, runs = comparison, comparison.simulation
            count = f"{runs.runs} run{'s' * (runs.runs > 1)}"
            title = f"{count} at d = {runs.problem.dimension}, to t = {runs.t[-1]:g}."
            self._said = [Message(comparison.verdict, f"{title} {comparison._finding()}")]
            self._said += [Message("warning", text) for text in warnings]
            self._said += [Message("note", text) for text in comparison.notes]

        self._press(work.comparison_of, done, "simulate", "SGD could not be run")

    def tune(self) -> None:
        def done(curve: work.Curve, warnings: list[str]) -> None:
            before = self.state
            best = {name: curve.state[name] for name in work.bounds_of(before)}
            self.change(**best)
            self.curve, self.tuned_from = curve, before
            text = "Tuned to " + ", ".join(f"{name} = {literal(x)}" for name, x in best.items())
            if curve.prediction:
                risk = curve.prediction.excess_risk[-1]
                text += f", for an excess risk of {risk:.3g} at the horizon"
            self._said = [Message("note", text), *(Message("warning", each) for each in warnings)]

        self._press(work.tuned_curve_of, done, "tune", "The rule could not be tuned")

    def cancel(self) -> None:
        if self.lanes["button"].job:
            self.lanes["button"].cancel()
            self._said = [Message("note", "Cancelled.")]

    def tick(self) -> None:
        for lane in self.lanes.values():
            lane.tick()

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.cancel()

    @property
    def curves(self) -> list[work.Curve]:
        return [self.curve, *self.pins]

    def table(self) -> str:
        """Every curve on the screen, one below another, as CSV."""
        names = names_of([curve.state for curve in self.curves])
        curves = (curve.prediction for curve in self.curves)
        results: list[tuple[str, Any]] = list(zip(names, curves, strict=True))
        if self.comparison is not None:
            d, shown = self.state["d"], self.comparison
            results.append((f"Prediction at d = {d}", shown.fluctuations or shown.prediction))
            results.append((f"SGD at d = {d}", shown.simulation))
        frames = [result.to_frame().assign(curve=name) for name, result in results if result]
        if not frames:
            raise ValueError("There is no curve to download")
        table = pd.concat([pd.DataFrame({"curve": []}), *frames])
        return str(table.to_csv(index=False, lineterminator="\n"))

    def messages(self) -> list[Message]:
        """Each is given once, however many curves it holds for."""
        warnings = {note: note for note in self.curve.notes}
        for number, pin in enumerate(self.pins, 1):
            for note in pin.notes:
                warnings.setdefault(note, f"Pin {number}: {note}")
        # A refused algorithm has no curve either, and that says why.
        of_plane = self._plane_failure if self.curve.prediction else ""
        texts = [self.refusal, *warnings.values(), of_plane]
        return list(dict.fromkeys([*self._said, *(Message("warning", x) for x in texts if x)]))

    def progress(self) -> tuple[str, float] | None:
        """What the page is waiting for, and how much of that is done."""
        verbs = {"simulate": "Running SGD.", "tune": "Tuning.", "predict": "Solving."}
        for name, quiet in ("button", 0.0), ("curve", PATIENCE):
            if (job := self.lanes[name].job) and (age := time.monotonic() - job.started) >= quiet:
                remark = COMPILING * (not job.share and age > PATIENCE)
                left = age / job.share - age if job.share else 0
                if job.title == "simulate" and age > 3 and left > 90:
                    remark = f"About {left / 60:.0f} minutes are left."
                return f"{verbs[job.title]} {remark}".strip(), job.share
        return None

    def _press(self, compute: Any, done: Any, title: str, failure: str) -> None:
        def failed(reason: str) -> None:
            self._said = [Message("warning", f"{failure}: {reason}")]

        state, self._said = self.state, []
        self.lanes["button"].submit(Job(lambda _: [compute(state)], done, failed, title))

    def _solve_curve(self) -> None:
        def done(curve: work.Curve, _: object = None) -> None:
            self.curve = curve

        def failed(reason: str) -> None:
            done(work.Curve(state, notes=(f"There is no curve: {reason}",)))

        state = self.state
        self.lanes["curve"].submit(Job(lambda _: [work.curve_of(state)], done, failed, "predict"))

    def _solve_pins(self, states: list[State]) -> None:
        def done(curve: work.Curve, _: object) -> None:
            self.pins = [curve if pin.state == curve.state else pin for pin in self.pins]

        def failed(reason: str) -> None:
            self._said.append(Message("warning", f"A pinned curve is missing: {reason}"))

        self.lanes["pins"].submit(Job(lambda _: map(work.curve_of, states), done, failed))

    def _fill_plane(self) -> None:
        def done(plane: Plane, _: object) -> None:
            self.plane = plane

        def failed(reason: str) -> None:
            self.plane, self._plane_failure = None, f"There is no plane: {reason}"

        subject, last = subject_of(self.state), self._plane_subject
        if last and self.plane and self.plane.state == last and not self.plane.measured:
            subject_if_theory = subject.but(horizon=last["horizon"])
            subject = last if subject_if_theory == last else subject
        if subject != last:
            self._plane_subject, self._plane_failure = subject, ""
            job = Job(lambda job: planes_of(subject, job.heartbeat), done, failed)
            job.delay, job.gives_way_to = PLANE_DELAY, self.lanes["curve"]
            self.lanes["plane"].submit(job)
