"""Searches around the loop, and the data that flows through them."""
