"""Slots, the registry of names, and the assembly of parts into a strategy."""
