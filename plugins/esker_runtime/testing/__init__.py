"""Run a part on small problems, and check its contracts."""
