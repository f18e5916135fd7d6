"""The style and the command line that all figures share.

A script defines `draw(quick) -> Figure` and ends with `main(draw, __file__)`. Run it from the
repository's root, as `python -m figures.NAME [--quick] [--out FOLDER]`, or run them all with
`python -m figures`.
"""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from cycler import cycler
from matplotlib.figure import Figure

FOLDER = Path(__file__).parent
# Reduced figures go here by default, so that they do not replace the real ones.
QUICK_FOLDER = FOLDER.parent / "build" / "figures"
FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# The width of a paper's text, in inches. Type is 9 points at this size.
WIDTH = 6.5
STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "figure.titlesize": 9,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "savefig.dpi": 170,
}


def fashion_mnist(part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images of `part`, "train" or "t10k", as rows of 784 bytes, and their classes.

    The data are by Han Xiao, Kashif Rasul and Roland Vollgraf (arXiv 1708.07747; MIT licence,
    © Zalando SE).
    """
    if not FASHION_FOLDER.is_dir():
        raise FileNotFoundError(
            f"Fashion-MNIST is not in {FASHION_FOLDER}. Install it with `sudo apt-get install "
            "dataset-fashion-mnist`. A figure can do without it, if you pass --quick."
        )

    def read(name, header):
        packed = (FASHION_FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def shades(count: int) -> np.ndarray:
    """Colours for an ordered family of curves, from dark to light."""
    return plt.colormaps["viridis"](np.linspace(0, 0.85, count))


def band(panel, t, runs, colour, label=None, alpha=0.3) -> None:
    """Shade the range that holds the middle 90% of the runs at each time."""
    low, high = np.quantile(runs, [0.05, 0.95], axis=0)
    panel.fill_between(t, low, high, color=colour, alpha=alpha, linewidth=0, label=label)


def key(figure: Figure, runs: int, more: str = "") -> None:
    """Say, below the panels, what the lines and the bands are."""
    figure.supxlabel(f"Lines: prediction. Bands: middle 90% of {runs} SGD runs. {more}", size=8)


def render(draw: Callable[[bool], Figure], path: Path, quick: bool) -> None:
    with plt.style.context(STYLE):
        figure = draw(quick)
        figure.savefig(path, metadata={"Software": None})
    plt.close(figure)


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--quick", action="store_true", help="a reduced size, done in seconds")
    made.add_argument(
        "--out", type=Path, metavar="FOLDER", help="figures/ by default, or build/figures/ if quick"
    )
    return made


def output_folder(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Path:
    """The folder to write to, made before any work starts."""
    folder = options.out or (QUICK_FOLDER if options.quick else FOLDER)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that can be written, but got {folder}: {error}")
    return folder


def main(draw: Callable[[bool], Figure], script: str) -> None:
    command = parser(draw.__doc__)
    options = command.parse_args()
    path = output_folder(command, options) / f"{Path(script).stem}.png"
    render(draw, path, options.quick)
    print(path)
