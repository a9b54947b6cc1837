"""Bayesian optimisation: a global search on a probabilistic model of each output."""
