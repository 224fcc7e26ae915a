"""`diagnose`: clear what stops torch.compile, then sample the server under load."""
