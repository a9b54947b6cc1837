"""The valid points of a problem: rounding, identity, encoding and the polytope."""
