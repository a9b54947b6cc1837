"""Derivatives, multipliers and standard errors, estimated from the evaluations of a run."""
