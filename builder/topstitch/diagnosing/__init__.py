"""`diagnose`: remove logging calls that stop torch.compile, then profile the server."""
