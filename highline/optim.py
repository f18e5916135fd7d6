"""Optimisers with the names, the defaults and the units of `torch.optim`, or of their papers."""

from highline.algorithms.updates.from_torch import from_torch
from highline.algorithms.updates.optim import DANA, SGD, Adagrad, Adam, AdamW, Lion, RMSprop

__all__ = ["DANA", "SGD", "Adagrad", "Adam", "AdamW", "Lion", "RMSprop", "from_torch"]
