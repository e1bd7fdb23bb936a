"""The two command lines. Each command is a thin call to a function in `_commands`."""
