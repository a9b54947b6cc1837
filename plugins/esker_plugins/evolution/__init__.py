"""The parts of the generational loop, with one directory for each slot."""
