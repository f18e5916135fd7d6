"""Laws of eigenvalues, and the cells into which `at_dimension` cuts them."""

import numpy as np

# The midpoints of equal steps in an angle, which crowd toward the ends of an interval.
ANGLES = (np.arange(100_000) + 0.5) * np.pi / 100_000


class Eigenvalues:
    """Positive atoms in these proportions. A law may have a further share at 0."""

    null_share = 0.0
    # How closely two right ways to cut the law into cells agree in their curves.
    precision = 1e-6

    def __init__(self, values, multiplicities=None):
        order = np.argsort(values)
        masses = np.ones(len(values)) if multiplicities is None else np.array(multiplicities)
        self.values, self.masses = np.array(values, float)[order], masses[order] / masses.sum()

    def integral(self, power, shares):
        """∫λ^power dρ over each of these lowest shares of the positive eigenvalues."""
        totals = np.cumsum(self.masses * self.values**power)
        return np.interp(shares, np.r_[0, np.cumsum(self.masses)], np.r_[0, totals])

    def cells(self, d, delta):
        """The d eigenvalues, and the squares of the coordinates of X*."""
        count = round(d * (1 - self.null_share))
        cuts = np.linspace(0, 1, count + 1)
        values, risks = (np.diff(self.integral(power, cuts)) for power in (1, 1 - delta))
        squares, null = risks / values / d, np.zeros(d - count)
        return np.r_[null, values * d * (1 - self.null_share)], np.r_[null + 1 / d, squares]


class Isotropic(Eigenvalues):
    def __init__(self):
        super().__init__([1.0])


class PowerLaw(Eigenvalues):
    def __init__(self, beta):
        self.beta = beta

    def integral(self, power, shares):
        exponent = 1 + power / (1 - self.beta)
        return shares**exponent / exponent


class Density(Eigenvalues):
    precision = 1e-2

    def __init__(self, pdf, support):
        low, high = support
        values = low + (high - low) * np.sin(ANGLES / 2) ** 2
        super().__init__(values, pdf(values) * np.sin(ANGLES))


class MarchenkoPastur(Density):
    def __init__(self, ratio):
        low, high = (1 - ratio**0.5) ** 2, (1 + ratio**0.5) ** 2
        super().__init__(lambda x: np.sqrt((high - x) * (x - low)) / x, (low, high))
        self.null_share = max(1 - 1 / ratio, 0)


class Resolvent(Density):
    def __init__(self, stieltjes, support):
        super().__init__(lambda x: stieltjes(x + 1e-14j).imag, support)
