"""Parts that draw the standard normal steps z."""
