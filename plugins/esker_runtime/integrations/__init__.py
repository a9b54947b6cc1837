"""Adapters for scipy and Optuna."""
