"""Pinning images in deployment files, and rolling the pinned image out to running replicas."""
