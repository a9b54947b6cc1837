"""Compare strategies, and check combinations of parts."""
