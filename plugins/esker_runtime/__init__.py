"""Everything between a search and the user."""
