"""The derivative-free trust-region search on Bayesian quadratic models."""
