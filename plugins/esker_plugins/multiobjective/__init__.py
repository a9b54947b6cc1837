"""Several objectives: the Pareto front, and the searches that approximate it."""
