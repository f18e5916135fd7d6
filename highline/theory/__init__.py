"""Closed-form laws and stability. Nothing here solves for a curve."""
