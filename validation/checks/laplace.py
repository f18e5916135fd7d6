"""The solver at a constant rate against Laplace inversion in mpmath, out to t = 1e12."""

import itertools
from collections.abc import Iterator

import highline as hl
from validation.checks.harness import Check, worst_point
from validation.references import laplace, laws

TOLERANCES = (1e-5, 1e-8, 1e-11)
LONG = (0.01, 1.0, 30.0, 1e3, 1e6, 1e12)
SPECTRA = {
    laws.Atoms: hl.Eigenvalues,
    laws.PowerLaw: hl.PowerLaw,
    laws.MarchenkoPastur: hl.MarchenkoPastur,
}
# The problem, γ, the times, and the digits that the smallest risk needs.
CASES = (
    (laws.LeastSquares(laws.PowerLaw(0.2), delta=1.3), 1.0, LONG, 30),
    (laws.LeastSquares(laws.PowerLaw(0.2)), 4.0, LONG, 45),
    (laws.LeastSquares(laws.PowerLaw(0.9), delta=1.05), 2.0, LONG, 30),
    (laws.LeastSquares(laws.PowerLaw(-0.5), delta=0.7, noise_std=0.1), 0.5, LONG, 30),
    (laws.LeastSquares(laws.MarchenkoPastur(0.25)), 0.7, (0.1, 3.0, 30.0, 300.0), 70),
    (laws.LeastSquares(laws.MarchenkoPastur(1.0)), 0.7, LONG, 40),
    (laws.LeastSquares(laws.MarchenkoPastur(2.0), noise_std=0.5), 0.5, LONG, 30),
    (laws.LeastSquares(laws.Atoms((1, 0.25))), 1.0, (0.1, 10.0, 100.0, 1000.0), 220),
    (laws.LeastSquares(laws.Atoms((1, 0.25)), noise_std=1.0), 3.5, (0.1, 3.0, 30.0), 50),
)


def run() -> Iterator[Check]:
    for twin, gamma, times, digits in CASES:
        spectrum = SPECTRA[type(twin.law)](*twin.law)
        problem = hl.Problem(spectrum, delta=twin.delta, noise_std=twin.noise_std)
        expected = [laplace.excess_risk(twin, gamma, t, digits) for t in times]
        name = f"excess risk of {problem!r}, γ = {gamma:g}, t ≤ {times[-1]:g}"
        for rtol in TOLERANCES:
            curve = hl.predict(problem, hl.Constant(gamma), times, rtol=rtol)
            yield worst_point(name, curve.excess_risk, expected, rtol)


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 3)
