"""What `compare` and `sweep` share: start a server, check it, and offer it load."""
