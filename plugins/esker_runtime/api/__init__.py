"""The entry points: `minimize`, `Optimizer` and `Result`."""
