"""Quadrature, contours and random numbers. Nothing here knows of SGD."""
