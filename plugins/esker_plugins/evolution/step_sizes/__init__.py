"""Parts that adapt the step size sigma."""
