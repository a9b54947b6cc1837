"""Parts that keep the evaluated points within the bounds."""
