"""Exact risk and learning-rate curves of adaptive SGD in high dimensions."""

import lazy_loader

# The names are listed in __init__.pyi, and each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
