"""Whether a server takes the flags, and reads the variables, that it is started with."""
