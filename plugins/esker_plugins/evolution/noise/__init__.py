"""Parts for an objective that returns different values at the same point."""
