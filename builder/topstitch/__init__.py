"""Carry patches on someone else's container image."""
