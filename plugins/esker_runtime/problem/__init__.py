"""The user's variables, constraints and options, and their form in the search."""
