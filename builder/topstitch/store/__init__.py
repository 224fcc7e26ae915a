"""What is kept on disk: the cache and OCI layouts."""
