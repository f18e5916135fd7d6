"""Least squares."""

from typing import Any

from highline.models.base import Loss, Moments, Sample


class LeastSquares(Loss):
    """The loss of a `Problem`, f = (x − x* − ε)²/2. Mind the factor ½: the least risk is ω²/2."""

    _roughness, _is_convex = 2.0, True

    def value(self, sample: Sample) -> float:
        return (sample.residual - sample.noise) ** 2 / 2

    def derivative(self, sample: Sample) -> float:
        return sample.residual - sample.noise

    def averages(self, moments: Moments) -> tuple[float, float, float, float]:
        variance = moments.residual_variance + moments.noise_variance
        return variance / 2, 1.0, 1.0, variance

    def _kurtosis(self, squared_slope: Any) -> Any:
        return 3.0


class MeanSquaredError(LeastSquares):
    """`torch.nn.MSELoss()`, for `Problem.from_data`: the mean square over the rows and the outputs.

    With C outputs, that is `LeastSquares` on the rows and the labels times √(2/C), which is how it
    is run. So losses, rates and weight decay are PyTorch's, and K is the Hessian 2AᵀA/(nC).
    """


def is_least_squares(loss: object) -> bool:
    return type(loss) is LeastSquares or type(loss) is MeanSquaredError
