"""The reports of `compare` and `sweep`."""
