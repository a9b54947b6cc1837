"""Read and write text, tables and JSON."""
