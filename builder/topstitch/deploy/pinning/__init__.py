"""Image references in deployment files."""
