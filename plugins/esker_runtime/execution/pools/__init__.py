"""Pools that run evaluations concurrently."""
