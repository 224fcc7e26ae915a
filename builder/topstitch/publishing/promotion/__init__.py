"""Copying a published image to a registry, a Docker daemon or a bundle."""
