"""A probe built from PyTorch's own tensors, against its own layer and loss."""

import pytest
import torch
from numpy.testing import assert_allclose

import highline as hl


def examples(count):
    return torch.randn(count, 6), torch.eye(3)[torch.randint(3, (count,))]


@pytest.mark.parametrize("kind", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_tensors_are_read_as_their_values(kind):
    torch.manual_seed(0)
    features, labels = examples(20)
    features = features.to(kind).requires_grad_()
    data = hl.Problem.from_data(features, labels.long(), test=(features, labels)).spectrum
    assert data.features.tolist() == data.test_features.tolist() == features.tolist()


def test_mean_squared_error_is_mse_loss():
    """On full batches there is no noise, so both engines must give PyTorch's own losses."""
    torch.manual_seed(0)
    layer, train, test, loss = torch.nn.Linear(6, 3), examples(20), examples(9), torch.nn.MSELoss()
    start, history = torch.cat([layer.weight, layer.bias[:, None]], dim=1), []
    problem = hl.Problem.from_data(*train, start, loss=hl.MeanSquaredError(), test=test, bias=True)
    sgd = torch.optim.SGD(layer.parameters(), 0.3, 0.9, weight_decay=0.1)
    for _ in range(15):
        history.append([loss(layer(features), labels).item() for features, labels in (train, test)])
        sgd.zero_grad()
        loss(layer(train[0]), train[1]).backward()
        sgd.step()

    ours = hl.optim.SGD(0.3, 0.9, weight_decay=0.1)
    for engine in hl.predict, hl.simulate:
        result = engine(problem, ours, iterations=range(15), batch_size=20, shuffle=True)
        found = torch.tensor([result.risk.ravel().tolist(), result.test_risk.ravel().tolist()])
        assert_allclose(found.T, history, rtol=1e-5)
