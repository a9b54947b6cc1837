"""Searches other than the generational loop, for one objective."""
