"""The price of a contour, and of random features at a size that no one can diagonalise."""

from collections.abc import Iterator

import numpy as np

import highline as hl
from highline.problem.modes import Resolution
from validation.benchmarks.baseline import HORIZON, PROBLEM, RULE, scipy_seconds
from validation.benchmarks.harness import Row, best_time, peak_bytes


def run() -> Iterator[Row]:
    def solve(method: str) -> hl.Prediction:
        return hl.predict(PROBLEM, RULE, HORIZON, method=method)

    contour, eigen = (best_time(lambda m=method: solve(m), 20) for method in ("contour", "eigen"))
    yield Row(
        "a power law on a contour",
        contour / eigen,
        "times the time of its eigen solve",
        f"{1e3 * contour:.1f} ms on {solve('contour').nodes} nodes, against {1e3 * eigen:.1f} ms "
        f"on {solve('eigen').nodes}",
        at_most=5,
    )

    j = np.arange(1.0, 400_001)
    variances, target = j**-1.4, j**-0.6

    def random_features() -> None:
        problem = hl.Problem.random_features(variances, target, d=100_000)
        hl.predict(problem, RULE, HORIZON, method="contour")

    work, seconds = "random features, d = 1e5, v = 4e5", best_time(random_features)
    yield Row(
        work,
        seconds / scipy_seconds(),
        "times the time of the SciPy curve",
        f"{seconds:.3f} s against {scipy_seconds():.3f} s",
        at_most=5,
    )
    peak = peak_bytes(random_features)
    yield Row(work, peak / 500e6, "times 500 MB, at the peak", f"{peak / 1e6:.0f} MB", at_most=1)

    def nodes(d: int, latent: int | None) -> None:
        problem = hl.Problem.scaling_law(
            d, eigenvalue_exponent=1.4, target_exponent=1.2, latent_dimension=latent
        )
        for digits in 9, 12:  # what a solve to 1e-8 asks for, and then confirms with
            problem._modes(Resolution(100 * d**1.4, digits), contour=False)

    sizes = np.geomspace(100, 1e8, 20).astype(int).tolist()
    for work, task, most in (
        ("the nodes of a scaling law, d = 1e12", lambda: nodes(10**12, None), 0.05),
        (
            "real nodes of random features, 20 sizes to 1e8",
            lambda: [nodes(d, 4 * d) for d in sizes],
            2,
        ),
    ):
        seconds = best_time(task)
        detail = f"{1e3 * seconds:.1f} ms against {1e3 * scipy_seconds():.0f} ms"
        yield Row(work, seconds / scipy_seconds(), "times the SciPy curve", detail, at_most=most)
