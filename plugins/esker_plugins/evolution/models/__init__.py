"""Representations of the covariance C = A Aᵀ, separate from the rules that update it."""
