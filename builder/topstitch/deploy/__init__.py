"""Image references in deployment files, and the switch of running replicas."""
