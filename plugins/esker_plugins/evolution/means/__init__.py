"""Parts that update the mean."""
