"""Layers that start the search again when it stops."""
