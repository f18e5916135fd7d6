"""A linear probe on Fashion-MNIST, tuned by stacked runs, and then trained in plain PyTorch.

It needs `pip install torch huggingface_hub safetensors`, and Debian's `dataset-fashion-mnist`. The
features come from timm's ResNet-18 `a1_in1k` (Ross Wightman, Hugo Touvron and Hervé Jégou, arXiv
2110.00476; Apache 2.0 licence). With --quick, they are the pixels of scikit-learn's digits.
"""

import copy
import dataclasses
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
SCORES = "risk", "test_risk", "accuracy", "test_accuracy"


# --8<-- [start:problem]
def problem_of(layer, train, test):
    """Our problem for a torch.nn.Linear, at its present weights."""
    start = torch.cat([layer.weight, layer.bias[:, None]], dim=1)
    return hl.Problem.from_data(*train, start, loss=hl.CrossEntropy(), test=test, bias=True)


def optimiser_of(layer, steps, lr=1.0, weight_decay=0.0):
    sgd = torch.optim.SGD(layer.parameters(), lr, MOMENTUM, weight_decay=weight_decay)
    return sgd, torch.optim.lr_scheduler.CosineAnnealingLR(sgd, steps)


def tuned(problem, layer, steps):
    recipe = hl.optim.from_torch(*optimiser_of(layer, steps), iterations=steps)

    def sgd(lr, weight_decay):
        return dataclasses.replace(recipe, lr=lr, weight_decay=weight_decay)

    bounds = {"lr": (1e-3, 1), "weight_decay": (1e-5, 0.1)}
    return hl.tune(problem, sgd, bounds=bounds, iterations=steps, batch_size=BATCH, shuffle=True)


# --8<-- [end:problem]


def trained(layer, train, test, settings, steps):
    """Each of `SCORES` after each epoch. Nothing here knows of highline."""
    loss, (sgd, schedule) = torch.nn.CrossEntropyLoss(), optimiser_of(layer, steps, **settings)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(*train), BATCH, shuffle=True
    )
    history = []
    for _ in range(EPOCHS):
        for features, classes in loader:
            sgd.zero_grad()
            loss(layer(features), classes).backward()
            sgd.step()
            schedule.step()
        found = [(layer(features), classes) for features, classes in (train, test)]
        losses = [loss(logits, classes).item() for logits, classes in found]
        shares = [(logits.argmax(1) == classes).float().mean().item() for logits, classes in found]
        history.append(losses + shares)
    return np.array(history).T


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
    train, test = (((x - mean) / scale, y.long()) for x, y in (train, test))
    layer = torch.nn.Linear(len(mean), CLASSES)
    ends = -(-len(train[0]) // BATCH) * np.arange(1, EPOCHS + 1)
    steps = int(ends[-1])

    problem = problem_of(layer, train, test)
    best = tuned(problem, layer, steps)
    curve = hl.predict(problem, best.rule, iterations=ends, batch_size=BATCH, shuffle=True)
    predicted = np.array([getattr(curve, name) for name in SCORES])
    layers = [copy.deepcopy(layer) for _ in range(2 if quick else RUNS)]
    runs = np.array([trained(each, train, test, best.settings, steps) for each in layers])
    real = runs.mean(axis=0)
    print(best)
    print(f"Last {SCORES}: {real[:, -1]} in PyTorch, and {predicted[:, -1]} predicted.")
    gaps = (np.abs(scores[:2] / predicted[:2] - 1).max() for scores in (real, runs[0]))
    print("Largest gap in a loss: {:.1%} for the mean, and {:.1%} for one run.".format(*gaps))

    figure, (left, *panels) = plt.subplots(1, 3, figsize=(WIDTH, 2.6))
    on_slice = best.trials["weight_decay"] == best.settings["weight_decay"]
    rates, values = best.trials["lr"][on_slice], best.trial_values[on_slice]
    shown = np.flatnonzero(values < 2 * values.min())
    shown = shown[np.argsort(rates[shown])]
    left.semilogx(rates[shown], values[shown], color=COLOURS[1])
    left.plot(best.settings["lr"], real[1, -1], "o", color=COLOURS[1], markersize=3)
    left.set(xlabel="lr, at the best weight decay", ylabel="last test loss")
    epochs = np.arange(1, EPOCHS + 1)
    for k, (ours, theirs) in enumerate(zip(predicted, real, strict=True)):
        panel, colour = panels[k // 2], COLOURS[k % 2]
        panel.plot(epochs, ours, color=colour, label=("train", "test")[k % 2])
        panel.plot(epochs, theirs, "o", color=colour, markersize=3)
    for panel, name in zip(panels, ("cross-entropy", "accuracy"), strict=True):
        panel.set(xlabel="epoch", ylabel=name, xticks=range(0, EPOCHS + 1, 5))
    panels[0].legend()
    figure.suptitle(
        "Pixels of digits (--quick)" if quick else "ResNet-18 features of Fashion-MNIST"
    )
    figure.supxlabel(f"Lines: our runs. Dots: mean of {len(runs)} runs of PyTorch.", size=8)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
