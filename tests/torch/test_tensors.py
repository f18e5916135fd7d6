"""A tensor works wherever an array or a number does, and gives the same result."""

import numpy as np
import pytest
import torch

import highline as hl
from highline import minibatch as mb

LAW, RULE = hl.Problem(hl.Isotropic()), hl.Constant(0.5)
# Every type of float holds these exactly.
ROWS = np.random.default_rng(0).integers(-8, 8, (12, 3)) / 4
LABELS, VECTOR = ROWS @ [1, 0, -1], np.array([1, 0.5, 0.25])


class Mine(hl.Rule):
    scale: float
    table: np.ndarray

    def rate(self, now, memory):
        return self.scale * self.table[1]


CALLS = {
    "settings": lambda x: hl.optim.SGD(x(0.5), x(0.25), schedule=hl.Cosine(x(8))),
    "pairs": lambda x: hl.optim.Adam(x(0.5), betas=(x(0.5), x(0.75))),
    "law": lambda x: hl.Problem(hl.PowerLaw(x(0.25)), delta=x(0.5)).at_dimension(x(8), seed=x(1)),
    "list": lambda x: hl.Eigenvalues([x(1), x(0.5)], multiplicities=x([1, 2])),
    "arrays": lambda x: hl.Problem.from_arrays(x(np.diag(VECTOR)), x(VECTOR), x(-VECTOR)),
    "features": lambda x: hl.Problem.random_features(x(VECTOR), x(VECTOR), d=x(2)),
    "data": lambda x: (
        hl.predict(
            hl.Problem.from_data(x(ROWS), x(LABELS), x(VECTOR), test=([*map(x, ROWS)], x(LABELS))),
            RULE,
            iterations=x([0, 2]),
            batch_size=x(2),
        ).test_risk
    ),
    "horizon": lambda x: hl.predict(LAW, RULE, x(2)),
    "runs": lambda x: hl.simulate(LAW, RULE, x([1, 2]), d=x(8), runs=x(2), seed=x(0)),
    "own rule": lambda x: hl.predict(LAW, Mine(x(0.5), x(VECTOR)), [1]).risk,
    "minibatch": lambda x: mb.optimise(
        mb.LeastSquares(x(ROWS), x(LABELS)), mb.SGD(x(0.125)), x([1, 2]), batch_size=x(4), seed=0
    ),
    "gradient": lambda x: (
        mb.optimise(
            mb.Objective(lambda w, rows: x(w - 1), size=1, dimension=2),
            mb.SGD(0.5),
            3,
            batch_size=1,
        ).x
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_that_needs_a_gradient_stands_for_its_values(name, dtype):
    found = CALLS[name](lambda value: torch.tensor(value, dtype=dtype, requires_grad=True))
    assert np.all(found == CALLS[name](lambda value: value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("d", [3, 100])
def test_a_singular_covariance_is_held_to_the_rounding_of_its_type(dtype, d):
    rows = torch.randn(2, d, generator=torch.Generator().manual_seed(0))
    covariance = (rows.T @ rows).to(dtype)
    values = torch.linalg.eigvalsh(covariance.float()).to(dtype)
    for given in covariance, values, list(values):
        found = hl.Problem.from_arrays(given, np.ones(d)).spectrum.values
        assert found.max() == pytest.approx(float(values.max()), rel=0.01)
    with pytest.raises(ValueError, match="positive semidefinite"):
        hl.Eigenvalues(torch.tensor([1, -0.05], dtype=dtype))
