"""The arrays that calls are made from. A function's result is keywords for a `Problem`."""

import numpy as np
from sklearn import datasets

QUIRKS = ("rare feature", "long rows", "uncentred", "uneven noise", "shifted test")


def powers(d, exponent):
    return np.arange(1.0, d + 1) ** -exponent


def _rotation(generator, d):
    return np.linalg.qr(generator.standard_normal((d, d)))[0]


def gaussian(seed, values, target_exponent, signal, overlap=0.0, scatter=0.0, dense=False):
    """⟨a, X*⟩ has the standard deviation `signal`. X₀ is near `overlap` times X*."""
    generator, d = np.random.default_rng(seed), len(values)
    star = generator.choice([-1, 1], d) * powers(d, target_exponent)
    star *= signal / np.sqrt(values @ star**2)
    x0 = overlap * star + scatter * signal / np.sqrt(values.sum()) * generator.standard_normal(d)
    if not dense:
        return {"covariance": values, "x_star": star, "x0": x0}
    basis = _rotation(generator, d)
    return {"covariance": basis * values @ basis.T, "x_star": basis @ star, "x0": basis @ x0}


def columns(seed, values, k, q, signal, overlap):
    """For k outputs and q fixed vectors. Each column of X₀ has a random share of each of those."""
    generator, d = np.random.default_rng(seed), len(values)
    star, random = (generator.standard_normal((d, n)) / np.sqrt(values.sum()) for n in (q, k))
    x0 = overlap * star @ generator.standard_normal((q, k)) + random / 2
    return {"covariance": values, "x_star": signal * star, "x0": x0}


def rows(seed, n, d, exponent, noise, outputs=1, quirk=None, test=False, x0=False):
    """n training rows of correlated features and linear labels, and perhaps n test rows."""
    generator = np.random.default_rng(seed)
    features = generator.standard_normal((2 * n, d)) * powers(d, exponent / 2)
    features = features @ _rotation(generator, d)
    errors = noise * generator.standard_normal((2 * n, outputs))
    match quirk:
        case "rare feature":  # It is set in one row, and then standardised.
            features[:, 0] = (np.arange(2 * n) == 0) * n**0.5 * features.std()
        case "long rows":
            features *= generator.lognormal(0, 0.6, (2 * n, 1))
        case "uncentred":
            features = np.maximum(features, 0)
        case "uneven noise" | "shifted test":
            errors *= np.abs(features[:, :1] / features[:, 0].std()) ** 3 / 4
            features[n:, 0] *= 10 if quirk == "shifted test" else 1
    weights = generator.standard_normal((d, outputs)) / np.sqrt(d * np.mean(features[:n] ** 2))
    labels = np.squeeze(features @ weights + errors)
    start = np.squeeze(generator.permutation(weights).T) / 2 if x0 else None
    held_out = (features[n:], labels[n:]) if test or quirk == "shifted test" else None
    return {"features": features[:n], "labels": labels[:n], "x0": start, "test": held_out}


def classes(seed, n, d, exponent, noise, count, quirk=None, text=False):
    """Such rows, each in the class of its largest label, and a random X₀ with room for a bias."""
    given = rows(seed, n, d, exponent, noise, count, quirk, test=True)
    names = np.array([f"class {k}" for k in range(count)]) if text else np.arange(count)
    train, test = (names[labels.argmax(axis=1)] for labels in (given["labels"], given["test"][1]))
    train[:count], x0 = names, np.random.default_rng(seed).normal(0, 0.1 / d**0.5, (count, d + 1))
    return {
        "features": given["features"],
        "labels": train,
        "x0": x0,
        "test": (given["test"][0], test),
    }


def bundled(name, standardised, one_hot=True):
    """One of scikit-learn's sets, with a column of ones, and a fifth of the rows held out."""
    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    if one_hot:
        labels = labels / labels.std() if name == "diabetes" else np.eye(labels.max() + 1)[labels]
    features = features[:, features.std(axis=0) > 0]
    if standardised:
        features = (features - features.mean(axis=0)) / features.std(axis=0)
    else:
        features = (features - features.min(axis=0)) / np.ptp(features, axis=0)
    features = np.c_[features, np.ones(len(features))]
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    held_out = features[test], labels[test]
    return {"features": features[train], "labels": labels[train], "test": held_out}
