"""The paper's figure 3: what sets the long-run learning rate of AdaGrad-Norm."""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, key, main, shades
from figures.figure2_line_search import eigenvalues

ETA, TAILS, STARTS = 2.5, (2.1, 3, 3.5, 4, 5.5), (1, 2, 4, 8, 16)


def trace(panel, problem, b, t, runs, colour, label=None, unit=1.0):
    rule = hl.AdaGradNorm(ETA, b)
    band(panel, t, hl.simulate(problem, rule, t, runs=runs, seed=0).learning_rate / unit, colour)
    curve = hl.predict(problem, rule, t, method="eigen")
    panel.semilogx(t, curve.learning_rate / unit, color=colour, label=label)
    panel.set_xlabel("time $t$ = steps / $d$")


def unit_vectors(d):
    """X* and X₀, drawn at random."""
    vectors = np.random.default_rng(0).standard_normal((2, d))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def draw(quick):
    """AdaGrad-Norm's rate with noise, across spectra and across starts."""
    runs = 5 if quick else 30
    figure, (noisy, spectra, starts) = plt.subplots(1, 3, figsize=(WIDTH, 3.2))

    t = np.geomspace(0.01, 1e3 if quick else 1e4, 100)
    problem = hl.Problem.from_arrays(np.ones(500), *unit_vectors(500), noise_std=1)
    trace(noisy, problem, 1, t, runs, COLOURS[0], unit=ETA / np.sqrt(1 + t))
    noisy.axhline(1, color="0.4", linestyle=":", linewidth=1)
    noisy.set(title="$ω = 1$, $b = 1$, $d$ = 500", ylabel=r"$γ$ over $η / \sqrt{b^2 + m ω^2 t}$")

    t, (x_star, x0) = np.geomspace(0.01, 10 if quick else 30, 100), unit_vectors(1000)
    for s, colour in zip(TAILS, shades(len(TAILS)), strict=True):
        problem = hl.Problem.from_arrays(eigenvalues(1000, s), x_star, x0)
        with warnings.catch_warnings():
            # The paper's setting is at the edge of its equations' reach. The figure says so.
            warnings.simplefilter("ignore", hl.ValidityWarning)
            trace(spectra, problem, 0.5, t, runs, colour, f"{s}")
    spectra.set(title="$ω = 0$, $b = 0.5$, $d$ = 1000", ylabel="learning rate $γ$")
    spectra.legend(title="tail $s$", loc="upper right")

    for size, colour in zip(STARTS, shades(len(STARTS)), strict=True):
        problem = hl.Problem.from_arrays(np.ones(1000), np.zeros(1000), np.sqrt(size) * x0)
        trace(starts, problem, 0.5, t, runs, colour, f"{size}")
    starts.set(title="$ω = 0$, $b = 0.5$, $d$ = 1000", ylabel="learning rate $γ$")
    starts.legend(title="$‖X_0‖^2$", loc="upper right")
    largest = ETA / 0.5 * eigenvalues(1000, TAILS[0]).max() / 1000
    caution = rf"Centre: $γ λ_\max / d$ reaches {largest:.2f}, but the equations need it small."
    key(figure, runs, f"\n{caution}")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
