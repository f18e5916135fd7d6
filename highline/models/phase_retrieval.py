"""Real phase retrieval."""

from highline.models.base import Loss, Moments, Sample


class PhaseRetrieval(Loss):
    """f = (x² − x*² − ε)²/4.

    The concentration theorem does not cover this loss, so only simulation backs its equations.
    Start with `overlap` ≠ 0: from B₁₂ = 0 the equations stay on a saddle that real SGD leaves.
    """

    def value(self, sample: Sample) -> float:
        return (sample.residual * (sample.x + sample.x_star) - sample.noise) ** 2 / 4

    def derivative(self, sample: Sample) -> float:
        return (sample.residual * (sample.x + sample.x_star) - sample.noise) * sample.x

    def averages(self, moments: Moments) -> tuple[float, float, float, float]:
        # Isserlis' theorem in u = x − x* and v = x + x*, where no term cancels near an optimum.
        uu, noise = moments.residual_variance, moments.noise_variance
        uv = uu + 2 * moments.residual_cross
        vv = max(uu + 4 * moments.b12, 0.0)
        risk = (uu * vv + 2 * uv**2 + noise) / 4
        even = (uu + vv) * (3 * uu * vv + 12 * uv**2)
        odd = 2 * uv * (9 * uu * vv + 6 * uv**2)
        a, b, c = moments.b11, moments.b22, moments.b12
        squared_slope = max(even + odd, 0.0) / 4
        if a < uu / 4:  # Near X = 0, it is the other way round.
            squared_slope = a * (15 * a * a - 6 * a * b + 3 * b * b) + c * c * (12 * b - 24 * a)
        return risk, 3 * a - b, 2 * c, squared_slope + noise * a

    def minimum(self, moments: Moments) -> float:
        return self.averages(moments)[0]

    def _caution(self, start: Moments, dimension: int | None) -> str | None:
        if start.b22 == 0 or start.b12**2 > 1e-24 * start.b22**2:
            return None
        stuck = "X₀ = 0 is a saddle of phase retrieval from which SGD never moves"
        if start.b11 > 1e-15 * start.b22:
            if dimension:
                return None
            stuck = (
                "phase retrieval starts at B₁₂ = 0, a saddle that SGD takes a time of about log d "
                "to leave, and so never leaves in the limit of large d"
            )
        return (
            f"{stuck}; give the start some overlap with X*, as with overlap=0.1 (--overlap 0.1), "
            "or with an x0 for a finite problem"
        )
