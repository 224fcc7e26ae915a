"""One file for each command. They return values and never print."""
