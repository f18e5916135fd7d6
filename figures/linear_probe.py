"""A linear probe on Fashion-MNIST, tuned without training, and then trained in plain PyTorch.

It needs `pip install torch huggingface_hub safetensors`, and Debian's `dataset-fashion-mnist`. The
features come from timm's ResNet-18 `a1_in1k` (Ross Wightman, Hugo Touvron and Hervé Jégou, arXiv
2110.00476; Apache 2.0 licence). With --quick, they are the pixels of scikit-learn's digits.
"""

import copy
import sys

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, QUICK_FOLDER, WIDTH, fashion_mnist, main

try:
    import torch
    from torch.nn import functional
except ImportError:
    sys.exit("This example trains with PyTorch. Install it with `pip install torch`.")

MODEL, SIDE, TRAINING_IMAGES = "timm/resnet18.a1_in1k", 64, 20000
CACHE = QUICK_FOLDER.parent / "fashion_features.pt"
CLASSES, BATCH, EPOCHS, MOMENTUM, RUNS = 10, 128, 20, 0.9, 10


# --8<-- [start:problem]
def problem_of(layer, train, test):
    """Our problem for a torch.nn.Linear, at its present weights."""

    def with_ones(features, labels):  # The bias is the weight of a constant feature.
        return torch.cat([features, torch.ones(len(features), 1)], dim=1), labels

    start = torch.cat([layer.weight, layer.bias[:, None]], dim=1)
    loss = hl.MeanSquaredError()
    return hl.Problem.from_data(*with_ones(*train), start, loss=loss, test=with_ones(*test))


# --8<-- [end:problem]


# --8<-- [start:tune]
def tuned(problem, steps):
    def sgd(lr, weight_decay):
        return hl.optim.SGD(lr, MOMENTUM, weight_decay=weight_decay, schedule=hl.Cosine(steps))

    return hl.tune(
        problem,
        sgd,
        bounds={"lr": (1e-4, 1), "weight_decay": (1e-5, 1)},
        iterations=steps,
        batch_size=BATCH,
        shuffle=True,
        quantity="test_risk",
    )


# --8<-- [end:tune]


# --8<-- [start:train]
def trained(layer, train, test, settings, steps):
    """The train and the test loss after each epoch. Nothing here knows of highline."""
    loss = torch.nn.MSELoss()
    sgd = torch.optim.SGD(layer.parameters(), momentum=MOMENTUM, **settings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, steps)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*train), BATCH, shuffle=True
    )
    history = []
    for _ in range(EPOCHS):
        for features, labels in loader:
            sgd.zero_grad()
            loss(layer(features), labels).backward()
            sgd.step()
            schedule.step()
        history.append([loss(layer(features), labels).item() for features, labels in (train, test)])
    return np.array(history).T


# --8<-- [end:train]


@torch.no_grad()
def resnet18(weights, images):
    """The 512 pooled features. This is written out so that torchvision is not needed."""

    def convolved(x, name, norm, stride=1):
        kernel = weights[f"{name}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = functional.interpolate(images.reshape(-1, 1, 28, 28) / 255, SIDE, mode="bilinear")
    x = functional.max_pool2d(convolved((x - mean) / deviation, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{k}" for stage in (1, 2, 3, 4) for k in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        y = convolved(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        if halves:
            x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + convolved(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return x.mean(dim=(2, 3))


def fashion_features():
    """Features and classes, for training and for testing. They take minutes, so they are kept."""
    if not CACHE.exists():
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        parts = [fashion_mnist(part) for part in ("train", "t10k")]
        weights, found = load_file(hf_hub_download(MODEL, "model.safetensors")), []
        for part in parts:
            images, classes = (torch.tensor(array[:TRAINING_IMAGES]) for array in part)
            found.append((torch.cat([resnet18(weights, x) for x in images.split(100)]), classes))
        CACHE.parent.mkdir(exist_ok=True)
        torch.save(found, CACHE)
    return torch.load(CACHE)


def digits():
    from sklearn.datasets import load_digits

    pixels, classes = map(torch.tensor, load_digits(return_X_y=True))
    return zip(pixels.float().split(1280), classes.split(1280), strict=True)


def draw(quick):
    """A linear probe in PyTorch, against the curves that were predicted for it."""
    torch.manual_seed(0)
    train, test = digits() if quick else fashion_features()
    # One scale for all the features, since standardising each would blow up the rare ones.
    mean, scale = train[0].mean(dim=0), train[0].var(dim=0).mean().sqrt()
    train, test = (((x - mean) / scale, torch.eye(CLASSES)[y.long()]) for x, y in (train, test))
    layer = torch.nn.Linear(len(mean), CLASSES)
    ends = -(-len(train[0]) // BATCH) * np.arange(1, EPOCHS + 1)
    steps = int(ends[-1])

    problem = problem_of(layer, train, test)
    best = tuned(problem, steps)
    curve = hl.predict(problem, best.rule, iterations=ends, batch_size=BATCH, shuffle=True)
    predicted = np.array([curve.risk, curve.test_risk])
    layers = [copy.deepcopy(layer) for _ in range(2 if quick else RUNS)]
    runs = np.array([trained(each, train, test, best.settings, steps) for each in layers])
    real = runs.mean(axis=0)
    accuracy = (layers[0](test[0]).argmax(dim=1) == test[1].argmax(dim=1)).float().mean()
    print(best)
    print(f"Last losses: {real[:, -1]} in PyTorch, and {predicted[:, -1]} predicted.")
    gaps = (np.abs(losses / predicted - 1).max() for losses in (real, runs[0]))
    print("Largest gap: {:.1%} for the mean, and {:.1%} for the first run.".format(*gaps))
    print(f"Test accuracy: {accuracy:.1%}.")

    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3))
    on_slice = best.trials["weight_decay"] == best.settings["weight_decay"]
    rates, values = best.trials["lr"][on_slice], best.trial_values[on_slice]
    shown = np.flatnonzero(values < 2 * values.min())
    shown = shown[np.argsort(rates[shown])]
    left.semilogx(rates[shown], values[shown], color=COLOURS[1])
    left.plot(best.settings["lr"], real[1, -1], "o", color=COLOURS[1], markersize=3)
    left.set(xlabel="lr, at the best weight decay", ylabel="last test MSELoss")
    epochs = np.arange(1, EPOCHS + 1)
    for name, ours, theirs, colour in zip(
        ("train", "test"), predicted, real, COLOURS, strict=False
    ):
        right.plot(epochs, ours, color=colour, label=name)
        right.plot(epochs, theirs, "o", color=colour, markersize=3)
    right.set(xlabel="epoch", ylabel="MSELoss", xticks=range(0, EPOCHS + 1, 5))
    right.legend()
    figure.suptitle(
        "Pixels of digits (--quick)" if quick else "ResNet-18 features of Fashion-MNIST"
    )
    figure.supxlabel(f"Lines: prediction. Dots: mean of {len(runs)} runs of PyTorch.", size=8)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
