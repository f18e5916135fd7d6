"""What a person does on the page, and what they can see there."""

import io
import re

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import expect


def shows(page, element, text):
    expect(page.locator(element)).to_contain_text(text)


def press(page, button):
    page.get_by_role("button", name=button).click()


def choose(page, menu, label):
    page.locator(f"#{menu}").select_option(label=label)


def enter(page, **values):
    for name, value in values.items():
        page.locator(f"#{name}").fill(str(value))
        page.keyboard.press("Enter")


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download table")
    return pd.read_csv(download.value.path()).query("t > 0")


def number_in(page, name):
    return float(re.search(rf"{name}([\d.e-]+)", page.locator("#script").inner_text())[1])


def in_figure(page, name, expression):
    """Evaluate JavaScript in which `figure` is that model of Bokeh's, and `view` is its view."""
    return page.evaluate(
        f"""async name => {{
            const figure = Bokeh.documents[0].get_model_by_name(name)
            const view = Bokeh.index.find_one(figure)
            await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))
            return {expression}
        }}""",
        name,
    )


def drawn(page, quantity="excess_risk"):
    """The values of each line in a plot. The order is curve, pins, asymptote and runs."""
    lines = "figure.renderers.at(-1).data_source.data.ys"
    return in_figure(page, quantity, f"{lines}.map(line => Array.from(line))")


def place_in(page, name, x, y):
    box = "view.el.getBoundingClientRect()"
    across, down = f"view.frame.x_scale.compute({x})", f"view.frame.y_scale.compute({y})"
    return in_figure(page, name, f"[{box}.x + {across}, {box}.y + {down}]")


def click_plane(page, beta, delta):
    page.mouse.click(*place_in(page, "plane", delta, beta))


def pixels_of(page, name):
    box = in_figure(page, name, "view.el.getBoundingClientRect().toJSON()")
    return np.array(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB"))


def labels_on(page, name, side):
    """The numbers that an axis paints, each with its left and right edges."""
    return dict(
        in_figure(
            page,
            name,
            f"""(() => {{
                const painted = [], pen = document.createElement("canvas").getContext("2d")
                pen.fillText = (text, left) => {{
                    painted.push([text, {{left, right: left + pen.measureText(text).width}}])
                }}
                const axis = Bokeh.index.find_one(figure.{side}[0])
                axis._draw_major_labels(pen, axis.extents, axis.tick_coords)
                return painted
            }})()""",
        )
    )
