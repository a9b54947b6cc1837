"""Parts that assign a recombination weight to each rank."""
