"""A stiff stepper for large systems of small blocks that meet through a few sums.

It solves differential equations, and skips through the steps of maps. Nothing here knows of SGD.
"""
