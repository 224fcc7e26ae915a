"""Whether each patch is still needed: upstream's state, later releases, and advice."""
