"""One generation: sample, rank and update. Start with `loop`, then `hookspecs`."""
