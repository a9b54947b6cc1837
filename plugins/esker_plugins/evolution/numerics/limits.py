"""Limits that keep arithmetic on objective values within the floating-point range."""

MAX_VALUE = 1e150  # the square of a larger value can overflow
MAX_FITTED_VALUE = 1e100  # leaves a margin for the products in a least-squares fit
TINY = 1e-300  # added to a denominator that may be 0
