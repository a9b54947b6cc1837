"""Numerical constants of the model-based search."""

TINY = 1e-300  # added to a denominator that may be 0
