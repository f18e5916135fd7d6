"""Optimisers with the names, the defaults and the units of `torch.optim`."""

from highline.updates.optim import SGD

__all__ = ["SGD"]
