"""Optimisers with the names, the defaults and the units of `torch.optim`."""

from highline.algorithms.updates.optim import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop"]
