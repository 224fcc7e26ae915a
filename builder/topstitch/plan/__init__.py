"""A recipe applied to a base, in memory, and the images that result."""
