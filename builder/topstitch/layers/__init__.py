"""Tar layers to files, and changes back to a layer."""
