"""Checks of a server's answers and API behaviour."""
