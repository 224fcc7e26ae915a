"""Compose services as import targets: their mounts, their start-up commands and their launch."""
