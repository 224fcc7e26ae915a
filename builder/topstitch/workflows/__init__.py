"""The steps of each command, in order. Workflows return values and never print."""
