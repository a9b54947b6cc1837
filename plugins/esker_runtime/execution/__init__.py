"""Evaluate points: in this process, in worker pools, or with external programs."""
