"""A run and its evaluations in one SQLite file."""
