"""The widgets of one tab. They pass each action to its session, and show what the session holds."""

import contextlib
import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

from bokeh import layouts, models

from highline.explorer import controls
from highline.explorer.figures import CurveFigure, PlaneFigure, RatioFigure
from highline.explorer.session import Session
from highline.explorer.texts import CURVE_COLOURS, texts_of

TICK_MILLISECONDS = 200

# Bokeh hides its widgets from the page's style sheet, so text goes into the page's own elements.
_SHOW = """
for (const [id, content] of cb_obj.tags) {
  const element = document.getElementById(id)
  if (element.shown !== content) element.innerHTML = element.shown = content
}"""
# Browsers limit how often the address may change.
_SET_ADDRESS = """
clearTimeout(window.addressTimer)
window.addressTimer = setTimeout(() => history.replaceState(null, "", cb_obj.tags[0]), 150)"""
_DOWNLOAD = """
const href = URL.createObjectURL(new Blob([cb_obj.tags[1]], {type: "text/csv"}))
Object.assign(document.createElement("a"), {href, download: "highline.csv"}).click()"""
_FORMAT = """
const value = logarithmic ? 10 ** tick : tick
if (whole) return `${Math.round(value)}`
const short = Number(value.toPrecision(3))
return short >= 1e4 ? short.toExponential().replace("+", "") : `${short}`"""
_SLIDER_STYLE = """
.noUi-target { height: 4px !important; border: none; box-shadow: none; background: #d5dbe1; }
.noUi-target.noUi-horizontal .noUi-handle {
  width: 14px; height: 14px; top: -5px; right: -7px; border-radius: 50%; box-shadow: none;
  border: 2px solid #0072B2; cursor: grab;
}"""


def _channel(code: str) -> Any:
    """An unseen model, which runs `code` in the browser whenever its tags change."""
    model = models.Spacer(visible=False)
    model.js_on_change("tags", models.CustomJS(code=code))
    return model


class Page:
    def __init__(self, document: Any) -> None:
        self._document, self._drawn = document, dict[str, tuple[object, ...]]()
        arguments = document.session_context.request.arguments
        query = [(k, v.decode(errors="replace")) for k, values in arguments.items() for v in values]
        self.session = session = Session(query, self._post)

        # Where each widget stands. Setting one that is being dragged would fight the drag.
        self._moved_to = dict(session.state.values)
        self._widgets = {name: self._widget(name) for name in controls.CONTROLS}
        self._texts, self._address, self._file = map(_channel, (_SHOW, _SET_ADDRESS, _DOWNLOAD))
        self._plane = PlaneFigure(lambda b, d: self._act(session.change, beta=b, delta=d))
        times = models.Range1d(0.01, 1e6)
        self._curves = (
            CurveFigure("excess_risk", "", times),
            CurveFigure("learning_rate", "t = steps / d", times),
        )
        self._ratio = RatioFigure(times)
        self._cancel = self._button("Cancel", session.cancel)
        actions = [
            self._button("Run SGD", session.run, "primary"),
            self._button("Tune", session.tune, "primary"),
            self._cancel,
        ]
        tools = [
            self._button("Pin curve", session.pin),
            self._button("Clear pins", session.unpin),
            self._button("Download table", self._download),
        ]
        sliders = {
            menu: dict.fromkeys(
                name for o in controls.MENUS[menu].options.values() for name in o.sliders.values()
            )
            for menu in controls.ALGORITHM
        }
        algorithm = [name for menu, own in sliders.items() for name in (menu, *own)]
        for root in (
            self._group(layouts.column, "problem", controls.PROBLEM),
            self._group(layouts.column, "algorithm", algorithm),
            self._group(layouts.row, "view", controls.PLANE),
            self._group(layouts.row, "actions", controls.RUNS, *actions),
            layouts.row(*tools, name="tools"),
            self._texts,
            self._address,
            self._file,
            self._plane.figure,
            *(each.figure for each in (*self._curves, self._ratio)),
        ):
            document.add_root(root)
        document.title = "highline explorer"
        document.template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        document.add_periodic_callback(lambda: self._act(session.tick), TICK_MILLISECONDS)
        self._ready = False
        document.on_event("document_ready", lambda _: self._act(self._start))
        self._redraw()

    def _start(self) -> None:
        """The browser reacts only to changes, so the work waits until it is listening."""
        self._ready = True
        self.session.start()

    def _post(self, action: Callable[[], None]) -> None:
        with contextlib.suppress(AttributeError, RuntimeError):  # The tab has been closed.
            self._document.add_next_tick_callback(functools.partial(self._act, action))

    def _act(self, action: Callable[..., None], **arguments: Any) -> None:
        action(**arguments)
        self._redraw()

    def _download(self) -> None:
        count = self._file.tags[0] + 1 if self._file.tags else 0  # The same table, twice, is news.
        self._file.tags = [count, self.session.table()]

    def _widget(self, name: str) -> Any:
        control, value = controls.CONTROLS[name], self.session.state[name]
        common: dict[str, Any] = {"css_classes": [name], "sizing_mode": "stretch_width"}
        if isinstance(control, controls.Menu):
            options = [(key, option.label) for key, option in control.options.items()]
            widget = models.Select(value=value, options=options, margin=(5, 4, 3, 4), **common)
        else:
            scale = {"logarithmic": control.logarithmic, "whole": control.whole}
            widget = models.Slider(
                title=control.label,
                start=control.position(control.low),
                end=control.position(control.high),
                step=control.step,
                value=control.position(value),
                format=models.CustomJSTickFormatter(args=scale, code=_FORMAT),
                bar_color=CURVE_COLOURS[0],
                stylesheets=[_SLIDER_STYLE],
                margin=(2, 10, 3, 6),
                **common,
            )

        def moved(attr: str, old: Any, new: Any) -> None:
            if new != self._position(name):
                value = new if isinstance(control, controls.Menu) else control.value_at(new)
                self._moved_to[name] = value
                self._act(self.session.change, **{name: value})

        widget.on_change("value", moved)
        return widget

    def _position(self, name: str) -> Any:
        value = self.session.state[name]
        return controls.NUMBERS[name].position(value) if name in controls.NUMBERS else value

    def _button(self, label: str, action: Callable[[], None], kind: str = "default") -> Any:
        button = models.Button(label=label, button_type=kind, margin=4, align="center")
        button.on_click(lambda: self._act(action))
        return button

    def _group(self, layout: Any, name: str, widgets: Any, *more: Any) -> Any:
        children = [*(self._widgets[each] for each in widgets), *more]
        return layout(children, name=name, sizing_mode="stretch_width")

    def _is_new(self, part: str, *things: object) -> bool:
        """Whether a part of the page was last drawn from other objects than these."""
        last, self._drawn[part] = self._drawn.get(part, ()), things
        return list(map(id, last)) != list(map(id, things))

    def _redraw(self) -> None:
        session, state = self.session, self.session.state
        shown = {*state.of_curve(), *controls.PLANE, *controls.RUNS}
        for name, widget in self._widgets.items():
            widget.visible = name in shown
            if self._moved_to[name] != state[name]:
                self._moved_to[name], widget.value = state[name], self._position(name)
        self._cancel.disabled = session.lanes["button"].job is None
        curves = [session.curve, *session.pins]
        if self._is_new("curves", session.comparison, *curves):
            for figure in self._curves:
                figure.show(curves, session.comparison)
        if self._is_new("ratio", session.comparison):
            self._ratio.show(session.comparison)
        if self._is_new("plane", session.plane, state["colour"]):
            self._plane.show(session.plane, state["colour"])
        states = [state, *(pin.state for pin in session.pins)]
        if self._is_new("points", *(each[name] for each in states for name in ("beta", "delta"))):
            self._plane.mark([(each["beta"], each["delta"]) for each in states])
        if self._ready:
            self._address.tags = [f"/?{session.query()}".rstrip("?")]
            self._texts.tags = [list(pair) for pair in texts_of(session).items()]
