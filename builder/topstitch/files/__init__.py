"""A read-only view of an image's files, changes on top of it, and safe local writes."""
