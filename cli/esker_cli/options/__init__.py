"""Convert command-line options and problem files to the arguments of the library."""
