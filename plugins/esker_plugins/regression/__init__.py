"""Regression models of the outputs."""
