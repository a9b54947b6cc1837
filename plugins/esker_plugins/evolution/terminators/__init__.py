"""Parts that end a run. Without a threshold, they are invariant to the scale of f and x."""
