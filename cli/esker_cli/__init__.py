"""The `esker` command."""
