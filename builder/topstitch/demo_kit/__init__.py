"""A small runnable image made from this machine's own Python."""
