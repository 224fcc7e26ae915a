"""Opening a base, and reading its layers through the cache."""
