"""Parts that rank points by their value and their constraints together."""
