"""The function behind each command, one file for each. They return values and never print."""
