"""Signing images, and checking a base's signature."""
