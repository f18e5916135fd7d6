"""One tab's link to its browser. Actions come in for the session, and what it holds goes out.

Bokeh draws the plots and carries the messages. The controls are plain HTML, in page.html.
"""

import contextlib
import functools
import json
from collections.abc import Callable
from importlib import resources
from typing import Any

from bokeh import models

from highline.explorer import address, controls
from highline.explorer.figures import PlaneFigure, Plots
from highline.explorer.session import Session
from highline.explorer.state import literal
from highline.explorer.texts import texts_of

TICK_MILLISECONDS = 200


def _channel(function: str) -> Any:
    """An unseen model, whose tags are passed to a function of page.html whenever they change."""
    model = models.Spacer(visible=False)
    model.js_on_change("tags", models.CustomJS(code=f"{function}(...cb_obj.tags)"))
    return model


class Page:
    def __init__(self, document: Any) -> None:
        self._document, self._drawn = document, dict[str, tuple[object, ...]]()
        arguments = document.session_context.request.arguments
        query = [(k, v.decode(errors="replace")) for k, values in arguments.items() for v in values]
        self.session = session = Session(query, self._post)

        self._view, self._file = _channel("show"), _channel("save")
        self._answered = -1  # the number of the latest action, once the browser is listening
        actions = models.Spacer(visible=False, name="actions")
        actions.on_change("tags", lambda attr, old, new: self._receive(*new))
        self._plane = PlaneFigure(lambda b, d: self._obey(session.change, beta=b, delta=d))
        self._plots = Plots()
        for root in self._view, self._file, actions, self._plane.figure, *self._plots.figures:
            document.add_root(root)
        document.title = "highline explorer"
        document.template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        document.template_variables["controls"] = controls
        # Bokeh would attach the old page to a new session. A reload restores all from the address.
        document.config.update(reconnect_session=False, notify_connection_status=False)
        document.js_on_event("connection_lost", models.CustomJS(code="awaitServer()"))
        document.add_periodic_callback(lambda: self._act(session.tick), TICK_MILLISECONDS)
        # The browser reacts only to changes, so the work waits until it is listening.
        document.on_event("document_ready", lambda _: self._receive(0, "start"))
        self._redraw()

    def _receive(self, number: int, action: str, *arguments: str) -> None:
        self._answered = number
        if action == "download":
            self._obey(lambda: self._file.update(tags=[number, self.session.table()]))
        elif action in ("start", "enter", "slide", "pin", "unpin", "run", "tune", "cancel"):
            self._obey(getattr(self.session, action), *arguments)

    def _obey(self, action: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
        """Do what the user asks, or say why not."""
        self.session.refusal = ""
        try:
            action(*arguments, **keywords)
        except ValueError as error:
            self.session.refusal = str(error)
        self._redraw()

    def _post(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(AttributeError, RuntimeError):  # The tab has been closed.
            self._document.add_next_tick_callback(functools.partial(self._act, action))

    def _act(self, action: Callable[[], None]) -> None:
        action()
        self._redraw()

    def _is_new(self, part: str, *things: object) -> bool:
        """Whether a part of the page was last drawn from other objects than these."""
        last, self._drawn[part] = self._drawn.get(part, ()), things
        return list(map(id, last)) != list(map(id, things))

    def _redraw(self) -> None:
        session, state = self.session, self.session.state
        if self._is_new("curves", session.comparison, *session.curves):
            self._plots.show(session.curves, session.comparison)
        if self._is_new("plane", session.plane, state["colour"]):
            self._plane.show(session.plane, state["colour"])
        states = [state, *(pin.state for pin in session.pins)]
        if self._is_new("points", *(each[name] for each in states for name in ("beta", "delta"))):
            self._plane.mark([(each["beta"], each["delta"]) for each in states])
        if self._answered >= 0:
            path = f"/?{address.query_of(state, states[1:])}".rstrip("?")
            self._view.tags = [self._answered, path, json.dumps(self._elements())]

    def _elements(self) -> list[tuple[str, str, object]]:
        """The id of an element of page.html, one of its properties, and the value for that."""
        session, state = self.session, self.session.state
        elements: list[tuple[str, str, object]] = [
            ("cancel", "disabled", session.lanes["button"].job is None),
            ("unpin", "disabled", not session.pins),
            ("ratio", "className", "plot" + " unused" * (session.comparison is None)),
            *((name, "innerHTML", text) for name, text in texts_of(session).items()),
            *((name, "value", state[name]) for name in controls.MENUS),
        ]
        used = state.of_curve()
        for name, number in controls.NUMBERS.items():
            elements.append((name, "value", literal(float(state[name])).removesuffix(".0")))
            if number.step:
                elements.append((f"{name}-row", "hidden", name not in used))
                elements.append((f"{name}-slider", "value", number.notch_of(state[name])))
        return elements
