"""One run as the user sees it: issued points, accepted values, and observers."""
