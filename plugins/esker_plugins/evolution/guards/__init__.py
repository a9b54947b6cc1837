"""Parts that correct the distribution after each update, whatever the algorithm."""
