"""Read tar layers as files, and write changes as a new layer."""
