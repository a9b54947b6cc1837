"""One module for each command, which defines `<name>_command`."""
