"""Real data sets, each as the training features and labels, and then the test ones.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (arXiv 1708.07747; MIT licence,
© Zalando SE), from Debian's `dataset-fashion-mnist`. The rest come with scikit-learn, whose
`load_` functions give their authors.
"""

import numpy as np
from sklearn import datasets

from figures.common import fashion_mnist


def digits():
    """Pixels between 0 and 1, and ten classes."""
    pixels, classes = datasets.load_digits(return_X_y=True)
    return _split(pixels / 16, np.eye(10)[classes])


def fashion():
    """The first 3,000 images, with 4 × 4 pixels averaged, and ten classes."""
    images, classes = (part[:3000] for part in fashion_mnist("train"))
    pixels = images.reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(len(images), -1)
    return _split(pixels / 255, np.eye(10)[classes])


def diabetes():
    """100 random ReLU features of ten standardised measurements, and one number."""
    measurements, progress = datasets.load_diabetes(return_X_y=True)
    weights = np.random.default_rng(0).standard_normal((10, 100)) / 10**0.5
    return _split(np.maximum(_standardised(measurements) @ weights, 0), _standardised(progress))


def wine():
    """13 standardised measurements, and three classes."""
    measurements, classes = datasets.load_wine(return_X_y=True)
    return _split(_standardised(measurements), np.eye(3)[classes])


def breast_cancer():
    """30 measurements, each scaled to lie between 0 and 1, and two classes."""
    measurements, classes = datasets.load_breast_cancer(return_X_y=True)
    scaled = (measurements - measurements.min(axis=0)) / np.ptp(measurements, axis=0)
    return _split(scaled, np.eye(2)[classes])


def photograph():
    """The rest of each 5 × 5 patch of a photograph, and the three colours of its middle pixel."""
    image = datasets.load_sample_image("china.jpg")[:425] / 255 - 0.5
    patches = image.reshape(85, 5, 128, 5, 3).swapaxes(1, 2).reshape(-1, 25, 3)
    return _split(np.delete(patches, 12, axis=1).reshape(len(patches), -1), patches[:, 12])


def _standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _split(features, labels):
    """Add a column of ones, and hold out a random fifth of the rows."""
    features = np.c_[features, np.ones(len(features))]
    test, train = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 5])
    return features[train], labels[train], features[test], labels[test]
